"""Loads the cluster, and has the engine try moves on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec

from pyscheduler.config import Profile
from pyscheduler.engine import MoveTrial, PluginError
from pyscheduler.framework import Duration
from pyscheduler.offline.defragment.named_job import pods_named
from pyscheduler.offline.defragment.proposal import Job, Move, Proposal, Staying
from pyscheduler.offline.defragment.whole_nodes import CpuUse, GpuUse, WholeNodes
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.simulate.simulation import Simulation
from pyscheduler.offline.simulate.stage import Stage
from pyscheduler.offline.simulate.what_ifs import WhatIfError
from pyscheduler.offline.tables.cells import count
from pyscheduler.offline.world.budgets import Budgets
from pyscheduler.offline.world.census import census_of
from pyscheduler.offline.world.pods import key_of
from pyscheduler.offline.world.setup import Setup
from pyscheduler.plugins import Defragmentation


def with_rules_for_moves(setup: Setup) -> Setup:
    """Every profile gets Defragmentation, with the args that any has, and moves nothing itself."""
    name, configuration = Defragmentation.name, setup.configuration
    if Defragmentation not in setup.plugins:
        raise WhatIfError(f"a plugin of your own hides the built-in {name}; rename it")
    stated = (each.args.get(name) for each in configuration.profiles)
    args = next(filter(None, stated), Defragmentation.Args())
    args = msgspec.structs.replace(args, dry_run=True, hold_for=Duration(math.inf))

    def with_plugin(profile: Profile) -> Profile:
        post_filters = tuple(dict.fromkeys([*profile.plugins["postFilter"], name]))
        plugins = {**profile.plugins, "postFilter": post_filters}
        return replace(profile, plugins=plugins, args={**profile.args, name: args})

    return replace(setup, configuration=configuration.with_each_profile(with_plugin))


class Rehearsal(Simulation):
    def propose(
        self,
        inputs: Inputs,
        steps: Sequence[Callable[[Stage], None]],
        job_name: str | None,
        namespace: str,
        most_moves: int | None,
    ) -> Proposal:
        """Raises `WhatIfError`."""
        self.cluster.has_room = False
        self.load(inputs)
        self._run_for(0)
        pods = list(self.cluster.objects("Pod"))
        job = [] if job_name is None else pods_named(job_name, namespace, pods, inputs.objects)
        self._place_what_is_new({*map(key_of, inputs.pods), *map(key_of, job)}, steps)
        loop = self._offline.loop
        Budgets(self.cluster, loop, only_without_status=True)
        self._run_for(1)
        loop.epoch += datetime.now(UTC) - loop.now()  # a pod's age counts as of today
        pending = [self.scheduler.pending[pod["metadata"]["uid"]] for pod in job]
        ask = partial(self._try, job_name, math.inf if most_moves is None else most_moves)
        try:
            return self._offline.result_of(self.scheduler.try_moves(pending, ask))
        except PluginError as error:
            raise WhatIfError(str(error)) from None

    def _place_what_is_new(
        self, known: set[tuple[str, str]], steps: Sequence[Callable[[Stage], None]]
    ) -> None:
        """The pods that workloads lack, and those that are drained. The others stay pending."""
        queue = self.scheduler.queue
        for pod in list(self.scheduler.pending.values()):
            if (pod.namespace, pod.name) in known:
                queue.delete(pod.uid)
        for step in (lambda _: None, *steps):
            step(self)
            self.settle(is_enough=lambda: not any(queue.sizes().values()))
        self.cluster.has_room = False
        if self._placed:
            self._notes.append(
                f"The moves start from a simulation that placed {count(len(self._placed), 'pod')} "
                f"and evicted {len(self._evictions):,}."
            )

    async def _try(self, job_name: str | None, most_moves: float, trial: MoveTrial) -> Proposal:
        census, nodes = census_of(self.scheduler), trial.nodes
        before, job = census.by_resource(nodes), None
        use = GpuUse(census, before) if before else CpuUse()
        was_in_use = use.in_use(nodes)
        if job_name is None:
            await WholeNodes(trial, use, most_moves).free()
        elif isinstance(room := await trial.make_room(most_moves), str):
            job = Job(job_name, {}, room)
            if most_moves < math.inf:
                self._notes.append("There may be a plan with more moves than --max-moves allows.")
        else:
            job = Job(job_name, {pod.name: node for pod, node in room.items()})
        stuck = sorted(trial.stuck.items(), key=lambda each: (each[0].spec.node_name, each[0].key))
        return Proposal(
            self._setup.name,
            str(self._setup.configuration.kubernetes_version),
            [
                Move(each.pod.namespace, each.pod.name, each.source, each.destination)
                for each in trial.moves
            ],
            sorted(node.name for node in nodes.subset(was_in_use & ~use.in_use(nodes))),
            before,
            census.by_resource(nodes),
            [Staying(pod.namespace, pod.name, pod.spec.node_name, why) for pod, why in stuck],
            job,
            list(dict.fromkeys(self._notes)),
        )
