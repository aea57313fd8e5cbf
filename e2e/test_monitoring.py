import json
import re

import pytest
import urllib3

from e2e.tools import DEPLOY, alert_rules, locate
from pyscheduler.testing.processes import on_free_port

NOT_METRICS = re.compile(r"\{.*?\}|\[.*?\]|\b(by|on) \(.*?\)|\w+\(|\b(sum|max|min|unless)\b")


def metrics_in(expression):
    return set(re.findall(r"[a-zA-Z_]\w*", NOT_METRICS.sub(" ", expression)))


def dashboard_queries():
    """Each query, with the labels that its legend shows."""
    dashboard = json.loads((DEPLOY / "monitoring" / "dashboard.json").read_text())
    for query in (query for panel in dashboard["panels"] for query in panel["targets"]):
        expression = query["expr"].replace("$job", "pyscheduler").replace("$__rate_interval", "1m")
        yield expression, set(re.findall(r"\{\{(\w+)\}\}", query["legendFormat"]))


@pytest.fixture
def prometheus(target, scheduler, tmp_path):
    """Asks the API of a Prometheus that scrapes both replicas and has the shipped alerts."""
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
    (tmp_path / "rules.json").write_text(json.dumps(alert_rules()))
    (tmp_path / "config.json").write_text(json.dumps(config))

    def start(port):
        flags = [
            f"--config.file={tmp_path / 'config.json'}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        process = target.spawn("prometheus", [locate("prometheus"), *flags])
        process.wait_until(lambda: "Server is ready" in process.log())
        return process, port

    def ask(path, **fields):
        reply = urllib3.request("GET", f"http://127.0.0.1:{port}/api/v1/{path}", fields=fields)
        assert reply.status == 200, (fields, reply.data)
        return reply.json()["data"]

    process, port = on_free_port(start)
    yield ask
    process.stop()


def test_a_real_scrape_feeds_every_panel_and_alert(sandbox, prometheus):
    def query(expression):
        return prometheus("query", query=expression)["result"]

    def alerts():
        return [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]

    sandbox.pod("placed")
    sandbox.pod("pending", nodeSelector={sandbox.name: "nowhere"})
    sandbox.running("placed")
    sandbox.refused("pending")
    sandbox.wait(lambda: len(query("sum_over_time(up[1m]) >= 3")) == 2, "scrapes of both replicas")

    for expression, legend in dashboard_queries():
        series = sandbox.wait(lambda e=expression: query(e), f"data for {expression}")
        assert legend <= series[0]["metric"].keys(), expression
    expressions = [rule["expr"] for group in alert_rules()["groups"] for rule in group["rules"]]
    expressions += [expression for expression, _ in dashboard_queries()]
    used = set().union(*map(metrics_in, expressions))
    assert "scheduler_schedule_attempts_total" in used
    sandbox.wait(lambda: used <= set(prometheus("label/__name__/values")), f"all of {used}")

    def all_quiet():
        states = {(rule["health"], rule["state"]) for rule in alerts() if is_critical(rule)}
        return states == {("ok", "inactive")}

    sandbox.wait(all_quiet, "no critical alert to be pending")
    sandbox.wait(lambda: {rule["health"] for rule in alerts()} == {"ok"}, "every rule to have run")


def is_critical(rule):
    return rule["labels"]["severity"] == "critical"
