import pytest

from tests.support.batch import BATCH_CONFIG, gpu_pod, slots
from tests.support.native_groups import native_group, pending


@pytest.mark.parametrize(("version", "result"), [("1.36", "preempts"), ("1.37", "unschedulable")])
def test_members_that_lack_their_groups_priority(explain, version, result):
    full = *slots("a", "b"), *(gpu_pod(name, node=name, priority=5) for name in "ab")
    group = native_group("g", 2, priority=9)
    report = explain(*full, group, *pending("g", 2), config=BATCH_CONFIG, version=version)
    assert report.result == result
    assert ("the pod group's priority, got 0 and 9" in report.message) == (version == "1.37")
