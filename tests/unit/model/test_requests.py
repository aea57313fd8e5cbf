import pytest

from pyscheduler.framework import Pod
from pyscheduler.testing import make_pod
from tests.support.engine import container

MIB = 2**20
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
