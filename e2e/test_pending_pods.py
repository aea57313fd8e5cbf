def crowd(sandbox, name, **fields):
    """A pod of which the first node has room for only one."""
    node = sandbox.nodes[0]
    sandbox.pod(name, sandbox.free[node] * 6 // 10, nodes=[node], **fields)


def test_a_pod_is_woken_by_a_label_on_a_node(sandbox):
    sandbox.pod("picky", nodeSelector={sandbox.name: "chosen"})
    sandbox.refused("picky", "didn't match Pod's node affinity/selector")
    assert sandbox.reporters("picky", "FailedScheduling") == {"pyscheduler"}

    sandbox.label_node(sandbox.nodes[-1])

    assert sandbox.running("picky") == {"picky": sandbox.nodes[-1]}


def test_a_pod_is_woken_when_another_makes_room(sandbox):
    crowd(sandbox, "first")
    sandbox.running("first")
    crowd(sandbox, "second")
    sandbox.refused("second", "1 Insufficient cpu")

    sandbox.delete("Pod", "first")

    assert sandbox.running("second") == {"second": sandbox.nodes[0]}


def test_a_pod_preempts_one_of_lower_priority(sandbox):
    # Both are below zero, so that no pod of the cluster's own users can be the victim.
    low = sandbox.create_global("PriorityClass", f"{sandbox.name}-low", value=-2_000_000)
    high = sandbox.create_global("PriorityClass", f"{sandbox.name}-high", value=-1_000_000)
    crowd(sandbox, "victim", priorityClassName=low)
    sandbox.running("victim")

    crowd(sandbox, "urgent", priorityClassName=high)

    assert sandbox.running("urgent") == {"urgent": sandbox.nodes[0]}
    # Its room is free once it has ended, which is a little before the kubelet removes it.
    sandbox.wait(lambda: not sandbox.pods("victim"), "the victim to go")
    assert sandbox.reporters("victim", "Preempted") == {"pyscheduler"}
