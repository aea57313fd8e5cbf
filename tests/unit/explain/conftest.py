import json

import pytest

from pyscheduler import config as config_file
from pyscheduler.framework import KubernetesVersion
from pyscheduler.loader import with_built_ins
from pyscheduler.offline.explain import explain_pod
from pyscheduler.offline.world.setup import Setup

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


@pytest.fixture
def explain():
    """Explains the last of the objects. `plugins` are enabled beside the default ones."""

    def explain(*objects, plugins=(), config=None, extenders=None, version="1.34"):
        registry = with_built_ins(plugins)
        enabled = [{"name": each.name} for each in plugins]
        fields = {"profiles": [{"plugins": {"multiPoint": {"enabled": enabled}}}], **(config or {})}
        configuration = config_file.parse(json.dumps(HEADER | fields), "config", registry.catalog)
        configuration = configuration.following(KubernetesVersion.nearest(version))
        setup = Setup("config", configuration, registry.classes)
        before = json.dumps(objects)
        report = explain_pod(setup, objects, objects[-1], extenders)
        assert json.dumps(objects) == before
        return report

    return explain
