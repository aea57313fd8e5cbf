"""Help for tests of the engine, the queue and plugins in process."""

import json

import pytest

from pyscheduler import config
from pyscheduler.engine.profile.registry import catalog
from pyscheduler.framework import Plugin
from pyscheduler.plugins import BUILT_IN, default_plugins
from pyscheduler.testing import InProcessScheduler


def plugin(name, **hooks):
    """A plugin class from plain functions, which are not given `self`."""
    return type(name, (Plugin,), {hook: staticmethod(each) for hook, each in hooks.items()})


@pytest.fixture
def start():
    """Starts a scheduler with these plugins added, and no preemption to lengthen its messages."""
    started = []

    def start(*plugins, args=None, points=None, settings=None, **options):
        multi_point = {
            "enabled": [{"name": each.name} for each in plugins],
            "disabled": [{"name": "DefaultPreemption"}],
        }
        profile = {
            "plugins": {"multiPoint": multi_point, **(points or {})},
            "pluginConfig": [{"name": name, "args": each} for name, each in (args or {}).items()],
        }
        config = {"profiles": [profile], **(settings or {})}
        started.append(InProcessScheduler(*plugins, config=config, **options))
        return started[-1]

    yield start
    for scheduler in started:
        scheduler.close()


def reload(scheduler, *plugins, profiles=("pyscheduler",), points=None, args=()):
    enabled = {
        "multiPoint": {"enabled": [{"name": each.name} for each in plugins]},
        **(points or {}),
    }
    text = json.dumps(
        {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "profiles": [
                {"schedulerName": name, "plugins": enabled, "pluginConfig": args}
                for name in profiles
            ],
        }
    )
    classes = (*BUILT_IN, *plugins)
    configuration = config.parse(text, "config", catalog(classes, default_plugins))
    offline = scheduler._offline
    task = offline.loop.create_task(offline.scheduler.reload(configuration, classes))
    scheduler.advance(0.1)
    task.result()


def container(name, cpu=None, *, sidecar=False, **fields):
    return {
        "name": name,
        "image": "pause",
        "resources": {"requests": {} if cpu is None else {"cpu": str(cpu)}},
        **({"restartPolicy": "Always"} if sidecar else {}),
        **fields,
    }


def scores(scheduler, plugin_name, pod="p"):
    """One plugin's weighted score of each node in the pod's last attempt; None if it skipped."""
    return scheduler.attempts(pod)[-1].scores.get(plugin_name)


def wakes(scheduler, *manifests, pod="p"):
    """Whether applying these objects makes the scheduler try the parked pod again."""
    assert scheduler.queue_of(pod) in ("unschedulable", "gated")
    before = len(scheduler.attempts(pod))
    scheduler.add(*manifests)
    return len(scheduler.attempts(pod)) > before
