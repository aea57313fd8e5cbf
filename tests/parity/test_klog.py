from tests.parity.klog import bound_pods_tried_again

TRIED, BOUND = "Attempting to schedule pod", "Add event for scheduled pod"


def log(*entries):
    return [f'I0101 00:00:00.0 1 a.go:1] "{text}" pod="{pod}"'.encode() for text, pod in entries]


def test_only_an_attempt_after_the_pods_own_binding_spoils_a_play():
    sound = log((TRIED, "one/a"), (TRIED, "one/a"), (BOUND, "one/a"), (TRIED, "two/a"))
    assert bound_pods_tried_again(sound) == []
    assert bound_pods_tried_again(sound + log((TRIED, "one/a"))) == ["one/a"]
