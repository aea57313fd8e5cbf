"""Pods: those that already run, and those that are offered."""

from tests.parity.generators import selectors
from tests.parity.generators.vocabulary import (
    EFFECTS,
    FPGA,
    GPU,
    HUGEPAGES,
    IMAGES,
    NODE_LABELS,
    POD_LABELS,
    PRIORITIES,
    RUNTIME_CLASS,
    TAINT_KEYS,
    manifest,
    pick_namespace,
    timestamp,
)
from tests.parity.generators.workloads import CONTROLLERS
from tests.parity.scenario import GATE


class Pods:
    def __init__(self, dice, node_names, storage):
        self._dice = dice
        self._nodes = node_names
        self._storage = storage
        self._held_ports = set()

    def resident(self, name, started):
        """Placed without regard to any rule, so some nodes start overfull."""
        dice = self._dice
        pod = self._pod(name, [3, 4, 3, 1, 0.3], placed=True)
        pod["spec"]["nodeName"] = dice.choice(self._nodes)
        self._drop_held_ports(pod["spec"])
        pod["status"] = status = {"phase": "Running", "startTime": timestamp(started)}
        if dice.feature("resident: finished", 0.03):
            status["phase"] = dice.choice(["Succeeded", "Failed"])
        elif dice.feature("resident: terminating", 0.1):
            pod["metadata"]["deletionTimestamp"] = timestamp(started)
            if dice.feature("resident: preempted", 0.6):
                reason = {"status": "True", "reason": "PreemptionByScheduler"}
                status["conditions"] = [{"type": "DisruptionTarget", **reason}]
        elif dice.feature("resident: resized", 0.2):
            self._resize(pod)
        return pod

    def _drop_held_ports(self, spec):
        """No kubelet runs two pods on one host port, and kube-scheduler miscounts such twins."""
        for container in spec["containers"] + spec["initContainers"]:
            for port in container.get("ports", ()):
                address = port["hostIP"] or "0.0.0.0"
                key = spec["nodeName"], port["protocol"], port["hostPort"], address
                if key in self._held_ports:
                    del container["ports"]
                self._held_ports.add(key)

    def pending(self, name, scheduler_name, *, free=False):
        """It is gated if it has to exist before its turn."""
        dice = self._dice
        pod = self._pod(name, [2, 3, 3, 2, 1], placed=False, free=free)
        spec = pod["spec"]
        spec["schedulerName"] = scheduler_name
        if dice.feature("volume: ephemeral", 0.025):
            volume = self._storage.ephemeral_volume(name, pod["metadata"]["namespace"])
            spec["volumes"] = [*spec.get("volumes", ()), volume]
            spec["schedulingGates"] = GATE
        if dice.feature("preemption: nominated", 0.04):
            pod["status"] = {"nominatedNodeName": dice.choice(self._nodes)}
            spec["schedulingGates"] = GATE
        return pod

    def _pod(self, name, priority_weights, *, placed, free=False):
        dice = self._dice
        namespace = pick_namespace(dice)
        choices = POD_LABELS | {"rev": ["1", "2"]}
        metadata = {"labels": {k: dice.choice(v) for k, v in choices.items() if dice.chance(0.8)}}
        if dice.chance(0.3):
            kind = dice.variant("spread: owned by a", list(CONTROLLERS))
            owner = {"apiVersion": CONTROLLERS[kind], "kind": kind, "name": kind.lower()}
            metadata["ownerReferences"] = [owner | {"controller": dice.chance(0.9)}]
        priority = dice.choices(list(PRIORITIES), priority_weights)[0]
        if dice.feature("preemption: policy Never", 0.1):
            priority += "-patient"
        spec = {"priorityClassName": priority, **self._containers()}
        spec |= {} if free else self._placement()
        if dice.feature("volumes", 0.25):
            spec["volumes"] = self._storage.volumes(name, namespace, placed=placed)
        return manifest("v1", "Pod", name, namespace, metadata, spec=spec)

    def _placement(self):
        dice = self._dice
        affinity = {
            "nodeAffinity": selectors.node_affinity(dice, self._nodes, 0.18, 0.3),
            "podAffinity": selectors.pod_affinity(dice, "pod affinity", 0.1, 0.2),
            "podAntiAffinity": selectors.pod_affinity(dice, "pod anti-affinity", 0.07, 0.2),
        }
        spec = {"affinity": {kind: rules for kind, rules in affinity.items() if rules}}
        if dice.feature("nodeSelector", 0.08):
            spec["nodeSelector"] = selectors.match_labels(dice, NODE_LABELS)
        if dice.feature("tolerations", 0.5):
            spec["tolerations"] = dice.several(self._toleration, 3)
        if dice.chance(0.3):
            spec["topologySpreadConstraints"] = selectors.spread_constraints(dice)
        return spec

    def _toleration(self):
        dice = self._dice
        toleration = {"effect": dice.choice(EFFECTS)} if dice.chance(0.5) else {}
        if dice.feature("tolerations: any key", 0.15):
            return toleration | {"operator": "Exists"}
        toleration["key"] = dice.choice([*TAINT_KEYS, "node.kubernetes.io/unschedulable"])
        if dice.chance(0.5):
            return toleration | {"operator": "Exists"}
        return toleration | {"value": dice.choice(["", "a", "b"])}

    def _containers(self):
        dice = self._dice
        main = [self._container(f"main-{n}") for n in range(dice.choice([1, 1, 1, 2]))]
        init = []
        if dice.feature("init containers", 0.25):
            init = [self._container(f"init-{n}") for n in range(dice.randint(1, 3))]
        for container in init:
            if dice.feature("sidecars", 0.4):
                container["restartPolicy"] = "Always"
        spec = {"containers": main, "initContainers": init}
        if dice.feature("host ports", 0.2):
            port = {"containerPort": 80, "hostPort": dice.choice([80, 80, 443])}
            port["protocol"] = dice.choice(["TCP", "TCP", "UDP"])
            port["hostIP"] = dice.choice(["", "0.0.0.0", "127.0.0.1", "127.0.0.2"])
            dice.choice(main + init)["ports"] = [port]
        if dice.feature("overhead", 0.1):
            spec["runtimeClassName"] = RUNTIME_CLASS
        if dice.feature("pod-level requests", 0.1):
            spec["resources"] = {"requests": self._covering(main + init)}
        return spec

    def _container(self, name):
        dice = self._dice
        requests, limits = self._requests(), {}
        if dice.feature("ephemeral-storage", 0.1):
            requests["ephemeral-storage"] = f"{dice.randint(1, 12)}Gi"
        if dice.feature("extended resources", 0.12):
            limits[dice.choice([GPU, FPGA])] = dice.choice("0112")
        if "memory" in requests and dice.feature("hugepages", 0.06):
            limits[HUGEPAGES] = dice.choice(["64Mi", "256Mi"])
        image = dice.choice([*IMAGES, "base", "registry.example:5000/tool", "app"])
        return {"name": name, "image": image, "resources": {"requests": requests, "limits": limits}}

    def _requests(self):
        dice = self._dice
        amounts = {
            "cpu": f"{dice.choice([0, 100, 250, 500, 1000, dice.randint(1, 2600)])}m",
            "memory": f"{dice.choice([0, 128, 512, 1024, dice.randint(1, 4500)])}Mi",
        }
        return {resource: amount for resource, amount in amounts.items() if dice.chance(0.85)}

    def _covering(self, containers):
        """The API server refuses pod-level requests below those of the containers."""
        requests = {}
        for resource, unit in self._dice.some([("cpu", "m"), ("memory", "Mi")], 2):
            amounts = [each["resources"]["requests"].get(resource, "0") for each in containers]
            total = sum(int(amount.removesuffix(unit)) for amount in amounts)
            requests[resource] = f"{total + self._dice.randint(0, 600)}{unit}"
        return requests

    def _resize(self, pod):
        for containers, statuses in [
            ("containers", "containerStatuses"),
            ("initContainers", "initContainerStatuses"),
        ]:
            pod["status"][statuses] = [
                {
                    "name": container["name"],
                    "image": container["image"],
                    "allocatedResources": self._requests(),
                    "resources": {"requests": self._requests()} if self._dice.chance(0.8) else None,
                }
                for container in pod["spec"][containers]
            ]
        if self._dice.chance(0.6):
            reason = self._dice.variant("resident: resize is", ["Infeasible", "Deferred"])
            condition = {"type": "PodResizePending", "status": "True", "reason": reason}
            pod["status"]["conditions"] = [condition]
