"""The floor: a binder that reads nothing from the cluster and decides nothing.

It carries out a ready plan with the writes that no scheduler can avoid: victims' deletions, claims
and Bindings first, then the events. Usage: floor.py JOB_FILE
"""

import asyncio
import datetime
import json
import signal
import ssl
import sys
from pathlib import Path

import aiohttp
import uvloop

CONCURRENCY = 32
PODS = "/api/v1/namespaces/{}/pods"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
EVENTS = "/apis/events.k8s.io/v1/namespaces/{}/events"


async def drain(job: dict) -> None:
    async def write(method: str, path: str, body: dict) -> None:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        async with session.request(method, path, json=body, headers=headers) as response:
            reply = await response.read()
            if not response.ok:
                raise RuntimeError(f"{method} {path}: {reply.decode()}")

    async def record(namespace: str, pod: str, action: str, reason: str, note: str) -> None:
        await write("POST", EVENTS.format(namespace), event(namespace, pod, action, reason, note))

    async def bind(step: dict) -> None:
        pods = PODS.format(step["namespace"])
        for victim in step["victims"]:
            await write("DELETE", f"{pods}/{victim}", {})
        if "device" in step:
            finalizers = {"finalizers": ["resource.kubernetes.io/delete-protection"]}
            await write("PATCH", f"{CLAIMS}/{step['pod']}", {"metadata": finalizers})
            await write("PATCH", f"{CLAIMS}/{step['pod']}/status", {"status": claim_status(step)})
        binding = {"metadata": {"name": step["pod"]}, "target": {"name": step["node"]}}
        await write("POST", f"{pods}/{step['pod']}/binding", binding)

    async def announce(step: dict) -> None:
        namespace, pod, node = step["namespace"], step["pod"], step["node"]
        for victim in step["victims"]:
            note = f"Preempted by {pod} on node {node}"
            await record(namespace, victim, "Preempting", "Preempted", note)
        note = f"Successfully assigned {namespace}/{pod} to {node}"
        await record(namespace, pod, "Binding", "Scheduled", note)

    async def turn_down(pod: str) -> None:
        await record("default", pod, "Scheduling", "FailedScheduling", "No node has room")

    async def work_through(steps, action) -> None:
        for step in steps:
            await action(step)

    async with aiohttp.ClientSession(
        job["url"],
        headers={"Authorization": f"Bearer {job['token']}"},
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=job["ca_file"])),
    ) as session:
        for action, part in ((bind, "plan"), (announce, "plan"), (turn_down, "unschedulable")):
            steps = iter(job[part])
            await asyncio.gather(*(work_through(steps, action) for _ in range(CONCURRENCY)))


def claim_status(step: dict) -> dict:
    on_node = {"key": "metadata.name", "operator": "In", "values": [step["node"]]}
    allocation = {
        "devices": {"results": [step["device"]]},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
    }
    # The floor reads nothing, so the pod's name stands in for its UID.
    consumer = {"resource": "pods", "name": step["pod"], "uid": step["pod"]}
    return {"allocation": allocation, "reservedFor": [consumer]}


def event(namespace: str, pod: str, action: str, reason: str, note: str) -> dict:
    return {
        "metadata": {"name": f"{pod}.{reason.lower()}"},
        "eventTime": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod},
        "reportingController": "floor",
        "reportingInstance": "floor",
        "type": "Normal",
        "action": action,
        "reason": reason,
        "note": note,
    }


if __name__ == "__main__":
    uvloop.run(drain(json.loads(Path(sys.argv[1]).read_text())))
    signal.pause()  # stay to be measured, as a scheduler would
