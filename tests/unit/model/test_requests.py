from random import Random

import pytest

from pyscheduler.framework import KubernetesVersion, Pod
from pyscheduler.model.requests import requests_by_totals
from pyscheduler.testing import make_pod
from tests.support.engine import container
from tests.support.resize import reporting

MIB = 2**20
V1_36, V1_37 = map(KubernetesVersion.nearest, ("1.36", "1.37"))
APP, INIT = container("app", 1.5), container("init", 2)
SIDECAR = container("sidecar", 1, sidecar=True)


def pod(containers, init=(), status=None, **spec):
    manifest = make_pod("p", containers=containers, initContainers=init)
    manifest["spec"] |= spec
    return Pod.from_dict(manifest | {"status": status or {}})


@pytest.mark.parametrize(
    ("subject", "millicores"),
    [
        (pod([APP, container("other", 1)]), 2500),
        (pod([APP], [INIT, container("small", 1)]), 2000),
        (pod([APP], [SIDECAR, INIT]), 3000),
        (pod([APP], [INIT, SIDECAR]), 2500),
        (pod([APP], [INIT], overhead={"cpu": "250m"}), 2250),
        (pod([APP], [INIT], resources={"requests": {"cpu": "5"}}, overhead={"cpu": "1"}), 6000),
        (pod([APP], resources={"requests": {"memory": "1Gi"}}), 1500),
        (pod([container("a", "500u"), container("b", "500u")]), 1),
    ],
)
def test_effective_request(subject, millicores):
    assert subject.requests["cpu"] == millicores


@pytest.mark.parametrize(
    ("wanted", "actual", "allocated", "reason", "millicores"),
    [
        (3, 1, 1, "Deferred", 3000),
        (3, 1, 1, "Infeasible", 1000),
        (1, 3, 1, None, 3000),
        (1, 1, 2, None, 2000),
    ],
)
@pytest.mark.parametrize("sidecar", [False, True])
def test_during_a_resize(sidecar, wanted, actual, allocated, reason, millicores):
    resized = container("c", wanted, sidecar=sidecar)
    state = container("c", actual, allocatedResources={"cpu": str(allocated)})
    status = {"initContainerStatuses" if sidecar else "containerStatuses": [state]}
    if reason:
        status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]
    subject = pod([container("app")], [resized], status) if sidecar else pod([resized], (), status)
    assert subject.requests["cpu"] == millicores


@pytest.mark.parametrize(
    ("subject", "millicores", "mebibytes"),
    [
        (pod([container("a"), container("b")]), 200, 400),
        (pod([container("a", 0)]), 0, 200),
        (pod([container("a", "10m")], [container("init")]), 100, 200),
        (pod([APP, container("b")], resources={"requests": {"memory": "1Gi"}}), 1500, 1024),
    ],
)
def test_scoring_assumes_something_of_containers_that_state_nothing(subject, millicores, mebibytes):
    assert subject.non_zero_requests == {"cpu": millicores, "memory": mebibytes * MIB}


def states(**sizes):
    return [{"name": name, **reporting(*each)} for name, each in sizes.items()]


def at_pod_level(cpu, status, **spec):
    return pod([container("x")], (), status, resources={"requests": {"cpu": str(cpu)}}, **spec)


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}
X1_Y3 = [container("x", 1), container("y", 3)]
TRADING = {"containerStatuses": states(x=(3, 3), y=(1, 1))}
# CPUs on 1.36 and on 1.37, worked out by hand from each release's PodRequests.
RESIZES = {
    "pod level, growing": (at_pod_level(3, reporting(1, 1)), 3, 3),
    "pod level, allocated": (at_pod_level(1, reporting(3, 2)), 3, 3),
    "pod level, actuated": (at_pod_level(1, reporting(1, 4)), 4, 4),
    "pod level, infeasible": (at_pod_level(9, reporting(1, 2) | INFEASIBLE), 2, 2),
    "pod level, with no status.resources": (at_pod_level(1, reporting(3, None)), 1, 1),
    "pod level, with overhead": (at_pod_level(1, reporting(1, 4), overhead={"cpu": "1"}), 5, 5),
    "a trade": (pod(X1_Y3, (), TRADING), 3 + 3, 4),
    "a trade that is allocated": (
        pod(X1_Y3, (), {"containerStatuses": states(x=(1, 3), y=(3, 2))}),
        3 + 3,
        3 + 2,
    ),
    "the pod's totals replace the containers'": (pod(X1_Y3, (), TRADING | reporting(4, 5)), 6, 5),
    "but only both together": (pod(X1_Y3, (), TRADING | reporting(None, 5)), 6, 4),
    "totals, infeasible": (pod(X1_Y3, (), reporting(2, 1) | INFEASIBLE), 4, 2),
    "an ordinary init container": (
        pod(X1_Y3, [INIT], {"initContainerStatuses": states(init=(5, 7))}),
        4,
        7,
    ),
    "a container that is only allocated": (
        pod(X1_Y3, (), {"containerStatuses": states(x=(2, None))}),
        4,
        2 + 3,
    ),
    "a container with no status, infeasible": (
        pod(X1_Y3, (), {"containerStatuses": states(x=(2, 2))} | INFEASIBLE),
        2 + 3,
        2,
    ),
}


@pytest.mark.parametrize(("subject", "before", "since"), RESIZES.values(), ids=RESIZES)
def test_a_resize_before_and_since_1_37(subject, before, since):
    counted = [subject.following(version).requests["cpu"] for version in (V1_37, V1_36)]
    assert counted == [1000 * since, 1000 * before]


def test_from_1_37_the_status_also_sets_what_the_pod_level_spec_leaves_out():
    held = {"cpu": "1", "memory": "5Mi"}
    subject = at_pod_level(1, {"resources": {"requests": held}})
    assert subject.following(V1_36).requests == {"cpu": 1000}
    assert subject.following(V1_37).requests == {"cpu": 1000, "memory": 5 * MIB}


def test_scoring_s_defaults_are_added_to_each_total():
    subject = pod([*X1_Y3, container("z")], (), TRADING).following(V1_37)
    assert subject.non_zero_requests == {"cpu": 4100, "memory": 600 * MIB}


def test_a_pod_that_is_not_being_resized_is_not_counted_again():
    subject = pod(X1_Y3, (), {"containerStatuses": states(x=(1, 1), y=(3, 3))} | reporting(4, 4))
    assert subject.following(V1_37) is subject


def test_that_shortcut_changes_no_result():
    rng, shortcuts = Random(1), 0

    def size(usual):
        return rng.choice([usual, usual, usual, None, 5])

    for _ in range(1000):
        status = rng.choice([{}, {}, INFEASIBLE]) | reporting(size(4), size(4))
        status["containerStatuses"] = states(x=(size(1), size(1)))
        status["initContainerStatuses"] = states(init=(size(2), size(2)))
        spec = rng.choice([{}, {"overhead": {"cpu": "1"}}, {"resources": {"requests": {"cpu": 4}}}])
        subject = pod(
            [container("x", 1), container("y", rng.choice([2, 3]))], [INIT], status, **spec
        )
        counted = subject.following(V1_37)
        shortcuts += counted is subject
        assert (counted.requests, counted.non_zero_requests) == (
            requests_by_totals(subject.spec, subject.status),
            requests_by_totals(subject.spec, subject.status, non_zero=True),
        )
    assert shortcuts > 50
