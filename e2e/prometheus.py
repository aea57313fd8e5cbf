"""A real Prometheus, and what the shipped dashboard and alerts ask of it."""

import contextlib
import json
import re

import urllib3

from e2e.tools import DEPLOY, alert_rules, locate
from pyscheduler.testing import wait_for
from pyscheduler.testing.processes import on_free_port

_NOT_METRICS = re.compile(r"\{.*?\}|\[.*?\]|\b(by|on) \(.*?\)|\w+\(|\b(sum|max|min|or|unless)\b")
_OF_THE_GPU_PROFILE = re.compile("scheduler_(fairshare|podgroup|fragmentation)_")


def _metrics_in(expression):
    return set(re.findall(r"[a-zA-Z_]\w*", _NOT_METRICS.sub(" ", expression)))


def _dashboard_queries(resource):
    """Each query, with the labels that its legend shows."""
    dashboard = json.loads((DEPLOY / "monitoring" / "dashboard.json").read_text())
    variables = {"job": "pyscheduler", "__rate_interval": "1m", "resource": resource}
    for query in (query for panel in dashboard["panels"] for query in panel.get("targets", ())):
        expression = re.sub(r"\$(\w+)", lambda found: variables[found[1]], query["expr"])
        yield expression, set(re.findall(r"\{\{(\w+)\}\}", query["legendFormat"]))


class Prometheus:
    def __init__(self, port):
        self._port = port

    def ask(self, path, **fields):
        url = f"http://127.0.0.1:{self._port}/api/v1/{path}"
        reply = urllib3.request("GET", url, fields=fields)
        assert reply.status == 200, (fields, reply.data)
        return reply.json()["data"]

    def query(self, expression):
        return self.ask("query", query=expression)["result"]

    def alerts(self):
        return [rule for group in self.ask("rules")["groups"] for rule in group["rules"]]

    def wait_until_fed(self, *, of_queues, resource=""):
        """The panels and alerts of queues, gangs and GPUs, or the rest. Gives their metrics."""

        def chosen(expression):
            return bool(_OF_THE_GPU_PROFILE.search(expression)) == of_queues

        panels = {e: legend for e, legend in _dashboard_queries(resource) if chosen(e)}
        for expression, legend in panels.items():
            series = wait_for(lambda e=expression: self.query(e), 90, f"data for {expression}")
            assert legend <= series[0]["metric"].keys(), expression
        rules = [rule["expr"] for group in alert_rules()["groups"] for rule in group["rules"]]
        used = set().union(*map(_metrics_in, [*panels, *filter(chosen, rules)]))
        wait_for(lambda: used <= set(self.ask("label/__name__/values")), 90, f"all of {used}")
        return used


def start_prometheus(host, folder, config):
    """`host` spawns it. Returns the process and its port, once it is ready."""
    (folder / "config.json").write_text(json.dumps(config))

    def start(port):
        flags = [
            f"--config.file={folder / 'config.json'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        process = host.spawn("prometheus", [locate("prometheus"), *flags])
        process.wait_until(lambda: "Server is ready" in process.log())
        return process, port

    return on_free_port(start)


@contextlib.contextmanager
def scraping(target, scheduler, folder):
    """A Prometheus that scrapes the replicas of this moment, and has the shipped alerts."""
    addresses = [f"127.0.0.1:{scheduler.port(replica)}" for replica in scheduler.replicas()]
    job = {
        "job_name": "pyscheduler",
        "scheme": "https",
        "authorization": {"credentials": scheduler.token},
        "tls_config": {"insecure_skip_verify": True},
        "static_configs": [{"targets": addresses}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.json"],
        "scrape_configs": [job],
    }
    (folder / "rules.json").write_text(json.dumps(alert_rules()))
    process, port = start_prometheus(target, folder, config)
    try:
        yield Prometheus(port)
    finally:
        process.stop()
