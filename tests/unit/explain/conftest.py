import json

import pytest

from pyscheduler import config as config_file
from pyscheduler.cli.explain import _target
from pyscheduler.framework import KubernetesVersion
from pyscheduler.loader import with_built_ins
from pyscheduler.offline.explain import explain_pod
from pyscheduler.offline.explain.named import kinds_called, resources_to_read
from pyscheduler.offline.explain.question import Question, Target
from pyscheduler.offline.manifests.reader import read_manifests
from pyscheduler.offline.world.setup import Setup
from tests.support.explained_jobs import batch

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


@pytest.fixture
def ask(tmp_path):
    """As the command does, with `objects` for the cluster and `file` for -f."""

    def ask(text, *objects, file=None, profile=None, namespace=None, plugins=()):
        registry = with_built_ins(plugins)
        fields = HEADER | {"profiles": [batch() if profile is None else profile]}
        configuration = config_file.parse(json.dumps(fields), "config", registry.catalog)
        setup = Setup("config", configuration, registry.classes)
        target = _target(text, namespace) if text else Target()
        question = Question(setup, target, namespace or "default")
        if file is None:
            return question.about_cluster(objects)
        (path := tmp_path / "new.json").write_text(json.dumps(file))
        readable = [*setup.resources, *resources_to_read(kinds_called(target.kind))]
        given = read_manifests([path], readable, "")
        return question.about_file(question.choose(given), given, objects)

    return ask
