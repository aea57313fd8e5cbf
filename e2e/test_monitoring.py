"""test_queues.py checks the panels and the alert of queues, gangs and GPUs."""

import pytest

from e2e.prometheus import scraping


@pytest.fixture
def prometheus(target, scheduler, tmp_path):
    with scraping(target, scheduler, tmp_path) as prometheus:
        yield prometheus


def test_a_real_scrape_feeds_every_panel_and_alert(sandbox, prometheus):
    query, alerts = prometheus.query, prometheus.alerts
    sandbox.pod("placed")
    sandbox.pod("pending", nodeSelector={sandbox.name: "nowhere"})
    sandbox.running("placed")
    sandbox.refused("pending")
    sandbox.wait(lambda: len(query("sum_over_time(up[1m]) >= 3")) == 2, "scrapes of both replicas")

    assert "scheduler_schedule_attempts_total" in prometheus.wait_until_fed(of_queues=False)

    def all_quiet():
        states = {(rule["health"], rule["state"]) for rule in alerts() if is_critical(rule)}
        return states == {("ok", "inactive")}

    sandbox.wait(all_quiet, "no critical alert to be pending")
    sandbox.wait(lambda: {rule["health"] for rule in alerts()} == {"ok"}, "every rule to have run")


def is_critical(rule):
    return rule["labels"]["severity"] == "critical"
