from pathlib import Path

import pytest

from pyscheduler.testing import wait_for
from tests.live.faults.support import FREQUENT_RENEWALS, leads

PLUGINS = Path(__file__).with_name("plugins")


@pytest.fixture
def client(cluster):
    return cluster.client


@pytest.fixture
def start_leader(proxy, run_scheduler):
    """It is behind the proxy. With `trouble` it has the plugin of that name."""

    def start_leader(election=FREQUENT_RENEWALS, *, trouble=False, **options):
        options = {"kubeconfig": proxy.kubeconfig, "verbosity": 2, **options}
        config = {"leaderElection": election}
        if trouble:
            options["args"] = ["--plugin-dir", PLUGINS]
            config["profiles"] = [{"plugins": {"multiPoint": {"enabled": [{"name": "Trouble"}]}}}]
        leader = run_scheduler(config, leader_elect=True, **options)
        wait_for(lambda: leads(leader), what="the first replica to lead")
        return leader

    return start_leader


@pytest.fixture
def start_standby(run_scheduler):
    def start_standby(election=None, **options):
        config = {"leaderElection": election or {}}
        standby = run_scheduler(config, leader_elect=True, **{"verbosity": 2, **options})
        wait_for(lambda: standby.log_entries("Attempting to acquire the leader Lease"))
        return standby

    return start_standby
