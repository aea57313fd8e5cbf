"""pyscheduler's engine, on a copy of the objects that the API server stored."""

import json
import math
from dataclasses import replace

from pyscheduler import config
from pyscheduler.engine.profile.registry import catalog
from pyscheduler.framework import Plugin, Status
from pyscheduler.model.versions import OLDEST, Behaviour
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.plugins import BUILT_IN, default_plugins
from tests.parity.extended import generated_for
from tests.parity.scenario import (
    Outcome,
    device_claims,
    identity,
    is_terminating,
    key_of,
    nominations,
    unbound_claims,
    volume_choices,
)

_HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
_BEHIND_GATES = frozenset({Behaviour.NOMINATE_WHILE_BINDING, Behaviour.SCORE_STORAGE_CAPACITY})


class OneAttempt(Plugin):
    """Only first attempts are compared, and the two schedulers may retry at different moments."""

    def __init__(self):
        self._attempted = set()

    def pre_filter(self, state, pod):
        self._attempted.add(pod.uid)

    def pre_enqueue(self, pod):
        return Status.unresolvable("it has had its turn") if pod.uid in self._attempted else None


class Subject:
    def __init__(self, scenario, objects):
        enabled = {"enabled": [{"name": OneAttempt.name}]}
        # Named at PreFilter too, which puts it ahead of the plugins that may end the attempt.
        extra = {"plugins": {"multiPoint": enabled, "preFilter": enabled}}
        text = json.dumps(_HEADER | {"profiles": [each | extra for each in scenario.profiles]})
        plugins = (*BUILT_IN, OneAttempt)
        configuration = config.parse(text, "config", catalog(plugins, default_plugins))
        if scenario.alpha:
            configuration = configuration.following(replace(OLDEST, behaviours=_BEHIND_GATES))
        self._offline = OfflineScheduler(configuration, plugins, max_parked=math.inf)
        self._cluster = self._offline.cluster
        self._cluster.graceful_deletion = True
        self._offline.scheduler.observers.append(self._observe)
        self._decisions = []
        self._forced_node = None
        self._true_claims = {}
        self.apply({identity(each): each for each in objects})

    def close(self):
        self._offline.close()

    def check(self):
        self._offline.run_for(0)
        self._offline.scheduler.check()

    def apply(self, changes):
        """Take on the API server's state, without a cycle on any state in between."""
        for target, manifest in changes.items():
            self._set(target, manifest)
        self._offline.run_for(0)
        # Undo what we wrote to claims, in the attempt or on seeing its pod bound by another.
        ours = {identity(each): each for each in self._cluster.objects("ResourceClaim")}
        for target in sorted(ours.keys() | self._true_claims.keys()):
            if ours.get(target) is not self._true_claims.get(target):
                self._set(target, self._true_claims.get(target))
        self._offline.run_for(0)

    def decide(self, pod, forced_node):
        """The outcome names the engine's own choice, but the pod goes to `forced_node`."""
        cluster = self._cluster
        self._decisions, self._forced_node = [], forced_node
        cluster.events.clear()
        claims = unbound_claims(pod, cluster.objects("PersistentVolumeClaim"))
        terminating = self._terminating()
        cluster.put(pod)
        self._offline.run_for(0)
        if not self._decisions:
            return Outcome(message="(the pod was not attempted)")
        outcome = self._decisions[0]
        failures = (event.note for event in cluster.events if event.reason == "FailedScheduling")
        outcome.message = next(failures, "")
        outcome.victims = self._terminating() - terminating
        outcome.pod, every_claim = cluster.find(*identity(pod)), [*cluster.objects("ResourceClaim")]
        outcome.claims = device_claims(pod, every_claim) + generated_for(pod, every_claim)
        if outcome.node:
            outcome.announced = outcome.pod["status"].get("nominatedNodeName")
            claims = [cluster.find(*identity(claim)) for claim in claims]
            outcome.volumes = volume_choices(claims, list(cluster.objects("PersistentVolume")))
        else:
            outcome.nominations = nominations(cluster.objects("Pod"))
        return outcome

    def _set(self, target, manifest):
        if manifest:
            manifest = self._cluster.put(manifest)
        elif self._cluster.find(*target):
            self._cluster.remove(*target)
        if target[0] == "ResourceClaim":
            self._true_claims[target] = manifest

    def _terminating(self):
        return {key_of(pod) for pod in self._cluster.objects("Pod") if is_terminating(pod)}

    def _observe(self, decision):
        outcome, choice = Outcome(), decision.choice
        self._decisions.append(outcome)
        if not choice:
            return
        verdicts = choice.verdicts
        for position, node in enumerate(verdicts.nodes):
            if not verdicts.passed[position]:
                outcome.refusals[node.name] = verdicts.status_at(position).reasons
        if not choice.node_name:
            return
        feasible = [node.name for node in verdicts.nodes.subset(verdicts.passed)]
        outcome.node, outcome.feasible = choice.node_name, set(feasible)
        for position, name in enumerate(feasible if choice.scores else ()):
            for plugin, score in choice.scores.at(position).items():
                outcome.scores.setdefault(plugin, {})[name] = score
        if self._forced_node in feasible:
            choice.node_name = self._forced_node
