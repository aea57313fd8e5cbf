"""An extender that keeps pods off nodes in maintenance, and prefers nodes by a label.

    python maintenance_extender.py [PORT]

It needs only the standard library, and serves kube-scheduler as well as pyscheduler.
"""

import argparse
import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MAINTENANCE = "example.com/maintenance"
PREFERENCE = "example.com/preference"


def label(node, key):
    return node["metadata"].get("labels", {}).get(key, "")


def filter_nodes(request):
    nodes = request["Nodes"]["items"]
    return {
        "Nodes": {"items": [node for node in nodes if not label(node, MAINTENANCE)]},
        # Not FailedNodes, which would tell the scheduler that evicting pods might help.
        "FailedAndUnresolvableNodes": {
            node["metadata"]["name"]: "node(s) were in maintenance"
            for node in nodes
            if label(node, MAINTENANCE)
        },
    }


def prioritize(request):
    def score(node):
        stated = label(node, PREFERENCE)
        return min(int(stated), 10) if stated.isdecimal() else 0

    return [
        {"Host": node["metadata"]["name"], "Score": score(node)}
        for node in request["Nodes"]["items"]
    ]


VERBS = {"/filter": filter_nodes, "/prioritize": prioritize}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # or each reply on a kept connection is 40 ms late

    def do_POST(self):
        if self.path not in VERBS:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = json.dumps(VERBS[self.path](request)).encode()
        except (ValueError, KeyError, TypeError):
            self.send_error(HTTPStatus.BAD_REQUEST, "expected a pod and whole nodes, as JSON")
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


def make_server(port):
    """On loopback, as suits a second container in the scheduler's pod."""
    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("port", nargs="?", type=int, default=8888, help="8888 by default")
    port = parser.parse_args().port
    try:
        server = make_server(port)
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {port}: {error}")
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
