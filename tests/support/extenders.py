"""An extender that records its requests: in process, or as a server on loopback."""

import inspect
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ALL_VERBS = {
    "filterVerb": "filter",
    "prioritizeVerb": "prioritize",
    "preemptVerb": "preempt",
    "bindVerb": "bind",
    "weight": 1,
}


def offered(request):
    return request["NodeNames"] or [node["metadata"]["name"] for node in request["Nodes"]["items"]]


def pass_all(request):
    return {"Nodes": request["Nodes"], "NodeNames": request["NodeNames"]}


class Recorder:
    """`replies` has, by path, a reply or a function from the request to one."""

    def __init__(self, **replies):
        self.replies = replies
        self.calls = []

    def requests(self, path):
        return [request for called, request in self.calls if called == path]

    def answer(self, path, body):
        request = json.loads(body)
        self.calls.append((path, request))
        reply = self.replies[path]
        return reply(request) if callable(reply) else reply


def _encoded(reply):
    return reply if isinstance(reply, bytes) else json.dumps(reply).encode()


class InProcessExtender(Recorder):
    """An ExtenderTransport. A reply's function may be async, and an exception is raised."""

    may_bind = True
    open_connections = 0

    def connect(self, extender):
        self.open_connections += 1
        return self

    def close(self):
        self.open_connections -= 1

    async def post(self, path, body, *, binds):
        reply = self.answer(path, body)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, Exception):
            raise reply
        return _encoded(reply)


HANG_UP = object()


class ExtenderServer(Recorder):
    """A reply may also be an HTTP status or HANG_UP. `tls` is (certificate, key, clients' CA)."""

    def __init__(self, tls=None, **replies):
        super().__init__(**replies)
        self.headers = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.extender = self
        self._server.handle_error = lambda *_: None  # a client that has timed out has gone
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls[:2])
            context.load_verify_locations(tls[2])
            context.verify_mode = ssl.CERT_REQUIRED
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def hang(self, _request):
        self.closing.wait(120)
        return HANG_UP

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        extender = self.server.extender
        body = self.rfile.read(int(self.headers["Content-Length"]))
        extender.headers.append(self.headers)
        reply = HANG_UP if extender.closing.is_set() else extender.answer(self.path[1:], body)
        if reply is HANG_UP:
            self.close_connection = True
            return
        status, body = (reply, b"") if isinstance(reply, int) else (200, _encoded(reply))
        self.send_response(status)
        self.send_header("Location", self.path)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
