"""The alert rules, run by promtool on invented series of one sample a minute."""

import json

import pytest

from e2e.tools import CHECKOUT, alert_rules, run

LEADER, STANDBY = 'job="pyscheduler", instance="a"', 'job="pyscheduler", instance="b"'
RULES = {rule["alert"]: rule for group in alert_rules()["groups"] for rule in group["rules"]}

UP, STANDBY_UP = f"up{{{LEADER}}}", f"up{{{STANDBY}}}"
LEADS = f"leader_election_master_status{{{LEADER}}}"
STANDBY_LEADS = f"leader_election_master_status{{{STANDBY}}}"
SCHEDULED = f'scheduler_schedule_attempts_total{{{LEADER}, profile="p", result="scheduled"}}'
ERRORS = f'scheduler_schedule_attempts_total{{{LEADER}, profile="p", result="error"}}'
RELOADED = f"scheduler_config_last_reload_successful{{{STANDBY}}}"


def replies(code):
    return f'rest_client_requests_total{{{LEADER}, code="{code}"}}'


def unmet(replica):
    return f'scheduler_fairshare_unmet_guarantee{{{replica}, queue="q", resource="cpu"}}'


BUSY_BUT_WELL = {
    UP: "1x30",
    STANDBY_UP: "1x30",
    LEADS: "1x30",
    STANDBY_LEADS: "0x30",
    f'scheduler_pending_pods{{{LEADER}, queue="active"}}': "50x30",
    f'scheduler_pending_pods{{{STANDBY}, queue="active"}}': "50x30",
    SCHEDULED: "0+100x30",
    ERRORS: "0+1x30",
    RELOADED: "1x30",
    unmet(LEADER): "0x30",
    replies(201): "0+100x30",
    replies(409): "0+50x30",
}

CASES = {
    "busy": ({}, []),
    "failing over": ({LEADS: "1x28 0 0", UP: "1x28 0 0"}, []),
    "refused once": ({replies(403): "0x27 1 1 1"}, []),
    "typo just made": ({RELOADED: "1x28 0 0"}, []),
    "typo left": ({RELOADED: "0x30"}, ["PyschedulerReloadFailed"]),
    "all down": ({UP: "_x30", STANDBY_UP: "_x30"}, ["PyschedulerDown"]),
    "standby down": ({STANDBY_UP: "0x30"}, ["PyschedulerReplicaDown"]),
    "no leader": ({LEADS: "0x30"}, ["PyschedulerHasNoLeader"]),
    "stalled": ({SCHEDULED: "7x30", ERRORS: "0x30"}, ["PyschedulerStalled"]),
    "never started": ({SCHEDULED: "_x30", ERRORS: "_x30"}, ["PyschedulerStalled"]),
    "errors": ({ERRORS: "0+20x30"}, ["PyschedulerAttemptsFailing"]),
    "forbidden": ({replies(403): "0+1x30"}, ["PyschedulerRequestsRefused"]),
    "unreachable": ({replies("<error>"): "0+30x30"}, ["PyschedulerRequestsFailing"]),
    "reclaiming": ({unmet(LEADER): "0x22 8x7"}, []),
    "reclaiming often": ({unmet(LEADER): "8 8 0 " * 10 + "8"}, []),
    "guarantee not met": ({unmet(LEADER): "8x30"}, ["PyschedulerGuaranteeNotMet"]),
    "nor by the next leader": (
        {unmet(LEADER): "8x20 stale", unmet(STANDBY): "_x23 8x7"},
        ["PyschedulerGuaranteeNotMet"],
    ),
    "met by the next leader": ({unmet(LEADER): "8x27 stale", unmet(STANDBY): "_x29 0 0"}, []),
}


@pytest.mark.parametrize(("changes", "firing"), CASES.values(), ids=CASES)
def test_only_the_right_alert_fires(changes, firing, tmp_path):
    series = [{"series": name, "values": v} for name, v in (BUSY_BUT_WELL | changes).items()]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "30m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "rules.json").write_text(json.dumps(alert_rules()))
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))

    assert "SUCCESS" in run("promtool", "test", "rules", "test.json", cwd=tmp_path)


def test_the_rules_pass_promtool(tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps(alert_rules()))

    assert f"{len(RULES)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.json")


def test_each_alert_is_tested_and_documented():
    manual = (CHECKOUT / "docs" / "operations.md").read_text()

    assert {name for _, firing in CASES.values() for name in firing} == RULES.keys()
    assert [name for name in RULES if f"`{name}`" not in manual] == []
