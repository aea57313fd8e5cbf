"""What a snapshot holds when it is made with no configuration."""

import json

import pytest

from pyscheduler.loader import load_plugins
from pyscheduler.model.versions import OLDEST
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.setup import Setup
from pyscheduler.plugins import BUILT_IN, default_plugins
from pyscheduler.plugins.load_aware.providers import NODE_METRICS

OPT_IN = sorted({plugin.name for plugin in BUILT_IN} - dict(default_plugins(OLDEST)).keys())


def places(resources):
    return {(each.kind, each.path("any"), each.field_selector) for each in resources}


@pytest.mark.parametrize("plugin", OPT_IN)
def test_a_default_snapshot_has_what_an_opt_in_plugin_watches(tmp_path, plugin):
    plugins = {"multiPoint": {"enabled": [{"name": plugin}]}}
    if plugin == "Coscheduling":
        plugins["queueSort"] = {"enabled": [{"name": plugin}], "disabled": [{"name": "*"}]}
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config = tmp_path / "config.json"
    config.write_text(json.dumps(header | {"profiles": [{"plugins": plugins}]}))
    registry = load_plugins(())

    saved = (*Setup.load(None, registry).resources, *kinds.OPTIONAL)
    watched = set(Setup.load(config, registry).resources) - {NODE_METRICS}  # which is only listed

    assert places(watched) - places(saved) == set()
