from collections.abc import Iterator

from pyscheduler.framework import (
    NODES,
    OWN_POD,
    Action,
    ClusterEvent,
    CycleState,
    Finding,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejections,
    Reuse,
    Sieve,
    Status,
)

_UNDECLARED = Status.unresolvable("node(s) didn't match Pod's required features")


class NodeDeclaredFeatures(Plugin):
    """Keeps a pod off the nodes whose kubelets do not declare the features that it uses."""

    def events(self) -> list[ClusterEvent]:
        return [
            ClusterEvent(
                NODES,
                Action.ADD | Action.UPDATE_NODE_DECLARED_FEATURE,
                _began_to_suit,
                sieve=Sieve(lambda pod: frozenset(_needs(pod)), local=True),
            ),
            ClusterEvent(OWN_POD, Action.UPDATE, _needs_less),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        return None if _needs(pod) else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        needs = frozenset(_needs(pod))
        declared = nodes.categories("declared features", lambda node: node.status.declared_features)
        yield declared.map(lambda features: not needs.issubset(features or ())), _UNDECLARED

    def reuse_for_replicas(self, pod: Pod) -> Reuse:
        return Reuse()

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        for feature, use in _needs(pod).items():
            if feature not in node.status.declared_features:
                yield Finding(f"does not declare {feature}, which the pod needs for {use}")


def _needs(pod: Pod) -> dict[str, str]:
    """Each feature that the pod needs, with the part of its spec that uses it."""
    spec, needs = pod.spec, {}
    if spec.host_network and spec.host_users is False:
        needs["UserNamespacesHostNetworkSupport"] = "hostNetwork with hostUsers: false"
    for container in spec.init_containers + spec.containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needs["RestartAllContainersOnContainerExits"] = "its restartPolicyRules"
        for mount in container.volume_mounts:
            if mount.bind_mount_options:
                needs["VolumeBindMountOptions"] = "its bindMountOptions"
    return needs


def _suits(pod: Pod, node: Node) -> bool:
    return all(feature in node.status.declared_features for feature in _needs(pod))


def _began_to_suit(pod: Pod, old: Node | None, new: Node) -> bool:
    return _suits(pod, new) and not (old and _suits(pod, old))


def _needs_less(pod: Pod, old: Pod, new: Pod) -> bool:
    return bool(_needs(old).keys() - _needs(new).keys())
