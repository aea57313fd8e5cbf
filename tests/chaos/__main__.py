"""Churns pods, gangs, claims and nodes under faults, then checks the cluster's whole history."""

import argparse
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from pyscheduler.testing import ControlPlane, make_pod
from tests.chaos import cards, checks, jobs, racks
from tests.chaos.faults import FAULTS, Faults, Schedulers
from tests.chaos.workload import NODES, Workload
from tests.support import history
from tests.support.devices import claim
from tests.support.proxy import FaultProxy

STEP_SECONDS = 0.4
RECOVERY_SECONDS = 60


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1, help="fixes the workload and the faults")
    options = parser.parse_args()
    apiserver_args = ["--etcd-compaction-interval=0"]  # etcd keeps the history for the checks
    control_plane = ControlPlane(
        apiserver_args=apiserver_args,
        controllers=["resourceclaim-controller"],
        feature_gates=cards.GATES,
    )
    with control_plane as cluster, FaultProxy(cluster) as proxy:
        client = cluster.client
        since = client.request("GET", "/api/v1/pods").json()["metadata"]["resourceVersion"]
        workload = Workload(cluster, Random(options.seed))
        schedulers = Schedulers(cluster, proxy)
        for scheduler in schedulers.all:
            scheduler.wait_until_ready()
        memory = disturb(cluster, proxy, schedulers, workload, options)

        def stranded():
            schedulers.replace_exited()
            return checks.stranded_pods(client)

        def unjust():
            workload.jobs.reconcile()
            workload.racks.reconcile()
            pods = client.list("Pod")
            return checks.partial_gangs(pods) + checks.owed_teams(pods)

        def waiting_for_a_free_rack():
            workload.racks.reconcile()
            return racks.stranded(workload.racks.pods())

        results = {"No pod that fits is pending": checks.once_settled(stranded, RECOVERY_SECONDS)}
        results["No gang runs in part, and no team waits within its min"] = checks.once_settled(
            unjust, RECOVERY_SECONDS
        )
        results["No gang waits for a rack that is free"] = checks.once_settled(
            waiting_for_a_free_rack, RECOVERY_SECONDS
        )
        results["No pod waits for a share or a partition that is free"] = checks.once_settled(
            workload.cards.stranded, RECOVERY_SECONDS
        )
        results["No reservation has leaked"] = checks.leaked_reservations(client, RECOVERY_SECONDS)
        results["Memory is flat"] = checks.rising_memory(memory)
        results["Nothing crashed"] = checks.crashes(each.process for each in schedulers.all)
        for scheduler in schedulers.all:
            scheduler.kill()

        cluster.kubelet.stop()
        apiserver_args.append("--watch-cache=false")  # which reaches back only to its own start
        cluster.restart_apiserver()
        client.create(make_pod("the-end"))
        events = list(history.read_history(client, "Pod", since, "the-end"))
        results["No node was ever overfilled, and no hard constraint broken"] = (
            history.broken_rules(events, NODES + jobs.NODES + racks.NODES)
        )
        results["No team was ever past its max"] = checks.teams_past_their_max(events)
        results["No gang ever ran in two racks"] = racks.split_gangs(events)
        client.create(claim("the-end"))
        claim_events = history.read_history(client, "ResourceClaim", since, "the-end")
        results["No share or counter was ever overcommitted"] = cards.overcommitted(claim_events)
        summarize(events, schedulers, memory)
        return report(results, schedulers)


def disturb(cluster, proxy, schedulers, workload, options):
    """Returns samples of the single scheduler's resident memory, one after each fault."""
    random, faults, memory = Random(options.seed), Faults(cluster, proxy, schedulers), []
    started, over = time.monotonic(), threading.Event()

    def churn():
        while not over.wait(STEP_SECONDS):
            workload.step()

    with ThreadPoolExecutor(1) as thread:
        churning = thread.submit(churn)
        try:
            deck = []
            while (elapsed := time.monotonic() - started) < options.minutes * 60:
                deck = deck or random.sample(FAULTS, len(FAULTS))
                fault = deck.pop()
                print(f"{elapsed:5.0f} s  {fault}", flush=True)
                getattr(faults, fault)()
                time.sleep(random.uniform(1, 5))
                schedulers.replace_exited()
                memory.append(schedulers.single.metric("process_resident_memory_bytes"))
                proxy.requests.clear()
        finally:
            over.set()
        churning.result()
    return memory


def summarize(events, schedulers, memory):
    pods = [event["object"] for event in events]

    def count(condition):
        return len({pod["metadata"]["uid"] for pod in pods if condition(pod)})

    def preempted(pod):
        conditions = pod["status"].get("conditions", ())
        return any(each.get("reason") == "PreemptionByScheduler" for each in conditions)

    def bound_with_claim(pod):
        return history.node_of(pod) and "resourceClaims" in pod["spec"]

    def of_teams(condition):
        return count(lambda pod: pod["metadata"]["namespace"] in jobs.MIN and condition(pod))

    def in_racks(condition):
        return count(lambda pod: racks.is_member(pod) and condition(pod))

    leaders = sum("Acquired the leader Lease" in each.log() for each in schedulers.all)
    print(
        f"\n{len(memory)} faults, {leaders} leaders, {len(events)} pod events: "
        f"{count(bool)} pods, {count(history.node_of)} bound, {count(preempted)} preempted.\n"
        f"Of those, in teams: {of_teams(history.node_of)} bound, {of_teams(preempted)} preempted.\n"
        f"In one rack: {in_racks(history.node_of)} bound, {in_racks(preempted)} preempted.\n"
        f"With a share or a partition: {count(bound_with_claim)} bound.\n"
        f"MiB through the run: {' '.join(f'{each / 2**20:.0f}' for each in memory[::4])}; "
        f"{checks.memory_growth(memory):+.1f} since the middle."
    )


def report(results, schedulers):
    for promise, problems in results.items():
        print(f"{'FAILED' if problems else 'ok':6}  {promise}")
        for problem in problems[:20]:
            print(f"          {problem}")
    if not any(results.values()):
        return 0
    folder = tempfile.mkdtemp(prefix="pyscheduler-chaos-")
    for number, scheduler in enumerate(schedulers.all):
        shutil.copy(scheduler.process.log_path, f"{folder}/{number}.log")
    print(f"The schedulers' logs are in {folder}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
