"""Finds the pending pods that `--for` names."""

from collections.abc import Iterator, Sequence

from pyscheduler.config.errors import did_you_mean, quote
from pyscheduler.offline.explain.idle import SUSPENDED, why_no_pods
from pyscheduler.offline.explain.named import Subject, kinds_called, spellings_for, subjects_called
from pyscheduler.offline.simulate.what_ifs import WhatIfError
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import controller_of, key_of
from pyscheduler.offline.world.workloads import deployment_named_by

_PODS = ("pod", "pods", "po")


def pods_named(
    text: str, namespace: str, pods: Sequence[Manifest], objects: Sequence[Manifest]
) -> list[Manifest]:
    """`text` is `[NAMESPACE/][KIND/]NAME`. Raises `WhatIfError`."""
    *prefix, name = text.split("/")
    kind = prefix.pop() if prefix and (prefix[-1] in _PODS or kinds_called(prefix[-1])) else ""
    namespace = "/".join(prefix) or namespace
    here = [pod for pod in pods if key_of(pod)[0] == namespace]
    if kind in _PODS:
        found = [pod for pod in here if key_of(pod)[1] == name]
    elif kind:
        found = list(filter(Subject(kinds_called(kind), namespace, name).has, here))
    else:
        found = [pod for pod in here if name in _names_of(pod)]
    if not found:
        for each in subjects_called(kind, namespace, name):
            if any(map(each.is_itself, objects)):
                raise WhatIfError(f"--for: {_without_pods(each, objects)}")
        subject = f"{kind or 'job or pod'} {quote(name)} with pods in namespace {quote(namespace)}"
        raise WhatIfError(f"--for: there is no {subject}{_hint(name, namespace, pods)}")
    if not (pending := [pod for pod in found if not pod["spec"].get("nodeName")]):
        raise WhatIfError(f"--for: no pod of {quote(text)} is waiting")
    return pending


def _without_pods(subject: Subject, objects: Sequence[Manifest]) -> str:
    why = why_no_pods(subject, objects)
    if why == SUSPENDED:
        why += " To make room for it, add a copy that has suspend: false with another -f."
    return f"{subject.title} {subject.namespace}/{subject.name} has no pods to make room for. {why}"


def _names_of(pod: Manifest) -> Iterator[str]:
    yield from (each.partition("/")[2] for each in spellings_for(pod))
    yield from filter(None, (deployment_named_by(pod), controller_of(pod).get("name")))
    yield key_of(pod)[1]


def _hint(name: str, namespace: str, pods: Sequence[Manifest]) -> str:
    pending = (pod for pod in pods if not pod["spec"].get("nodeName"))
    homes = {each: key_of(pod)[0] for pod in pending for each in _names_of(pod)}
    if homes.get(name, namespace) != namespace:
        return f"; did you mean {quote(f'{homes[name]}/{name}')}?"
    return did_you_mean(name, homes.keys() - {name})
