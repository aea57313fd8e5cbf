import io

import pytest
from rich.console import Console

from pyscheduler.framework import Finding, Plugin, Remedy, Status
from pyscheduler.offline.explain.subject import disagreement_notes
from pyscheduler.offline.explain.text import render
from pyscheduler.testing import make_node, make_pod
from tests.support import docs
from tests.support.extenders import InProcessExtender

NODES = [make_node("small", cpu=2), make_node("large", cpu=8), make_node("tainted", taints=["x"])]


class Never(Plugin):
    def filter(self, state, pod, node):
        return Status.unresolvable("not [bold]today\x1b[2J")


def rejections(report):
    nodes = {}
    for rule in report.rules:
        nodes.setdefault(rule.plugin, set()).update(rule.nodes)
    return nodes


def shown(report):
    console = Console(file=io.StringIO(), width=200)
    console.print(*render(report))
    return console.file.getvalue()


def test_every_failing_rule_is_shown_whatever_its_kind(explain):
    def only_small(request):
        return {"NodeNames": [name for name in request["NodeNames"] if name == "small"]}

    extender = InProcessExtender(filter=only_small)
    spec = {"urlPrefix": "http://127.0.0.1/x", "filterVerb": "filter", "nodeCacheCapable": True}
    report = explain(
        *NODES,
        make_pod("p", cpu=5, resourceClaims=[{"name": "c", "resourceClaimName": "missing"}]),
        plugins=[Never],
        config={"extenders": [spec]},
        extenders=extender,
    )
    assert rejections(report) == {
        "DynamicResources": {"small", "large", "tainted"},
        "Never": {"small", "large", "tainted"},
        "NodeResourcesFit": {"small", "tainted"},
        "TaintToleration": {"tainted"},
        "Extender http://127.0.0.1/x": {"large", "tainted"},
    }
    assert (report.result, report.change) == ("unschedulable", None)


def test_text_from_the_cluster_is_neither_markup_nor_an_escape(explain):
    text = shown(explain(make_node("[red]n"), make_pod("p"), plugins=[Never]))
    assert "[red]n  not [bold]today\\x1b[2J" in text
    assert "\x1b" not in text


def test_a_pod_that_fits_gets_the_scores_that_the_scheduler_gives(explain, pyscheduler_in_process):
    pod = make_pod("p", cpu=1)
    report = explain(*NODES, make_pod("also-pending", cpu=8), pod)
    scheduler = pyscheduler_in_process()
    scheduler.add(*NODES, pod)
    assert (report.result, report.node) == ("fits", scheduler.node_of("p"))
    assert scheduler.attempts("p")[0].scores == {
        plugin: {each.node: each.plugins[plugin] for each in report.scores}
        for plugin in report.scores[0].plugins
    }
    assert "default/p fits 2 of 3 nodes, and would go to large." in shown(report)


def test_a_bound_pod_is_ranked_as_if_it_were_pending(explain):
    report = explain(*NODES, make_pod("p", cpu=2, node="small"))
    assert [(each.node, each.rank) for each in report.scores] == [("large", 1), ("small", 2)]
    assert (
        "default/p is on small. If it were scheduled again now, it would fit 2 of 3 nodes, "
        "and small would have rank 2."
    ) in " ".join(shown(report).split())


def test_a_bound_pod_hears_why_its_node_would_refuse_it_now(explain):
    text = shown(explain(*NODES, make_pod("p", node="tainted")))
    assert "Its node would not take it now\n  tainted  has the taint x:NoSchedule" in text


def test_victims_are_those_that_preemption_chooses(explain):
    residents = [make_pod(f"r{n}", cpu=4, node="large", priority=n) for n in (1, 2)]
    report = explain(*NODES, *residents, make_pod("p", cpu=3, priority=9))
    assert (report.result, report.node) == ("preempts", "large")
    assert [each.pod for each in report.victims] == ["default/r1"]
    assert "default/r1 (priority 1) from large" in shown(report)


def test_it_says_that_a_pod_is_gated_or_names_another_scheduler(explain):
    text = shown(explain(*NODES, make_pod("p", schedulerName="x", schedulingGates=[{"name": "g"}])))
    assert "is gated by SchedulingGates: waiting for scheduling gates: [g]" in text
    assert "Without the gate, it fits 2 of 3 nodes" in text
    assert 'names the scheduler "x", which this configuration does not have' in text


def test_a_cluster_with_no_nodes(explain):
    assert explain(make_pod("p")).message == "no nodes available to schedule pods"


@pytest.mark.parametrize(
    ("status", "result"), [(Status.wait(5), "waits"), (Status.unschedulable("no"), "unschedulable")]
)
def test_permit_has_its_say_and_what_was_reserved_is_released(explain, status, result):
    released = []

    class Hold(Plugin):
        def permit(self, state, pod, node_name):
            return status

        def unreserve(self, state, pod, node_name):
            released.append(node_name)

    assert explain(make_node("n"), make_pod("p"), plugins=[Hold]).result == result
    assert released == ["n"]


def test_the_documented_hook_explains_and_cures(explain):
    (listing,) = (text for _, text in docs.listings("plugins.md") if "class NeedsLicence(" in text)
    exec(listing, names := {})
    pod = make_pod("p", labels={"licence": "cad"})
    report = explain(make_node("n"), pod, plugins=[names["NeedsLicence"]])
    assert report.rules[0].nodes == {"n": ["has no licence for cad"]}
    assert report.change.node_patch == {"metadata": {"labels": {"licensed": "true"}}}


@pytest.mark.parametrize(
    "patch", [{"metadata": {"labels": {"a": "b"}}}, {"spec": 1}, {"spec": {"nodeName": "n"}}]
)
def test_a_remedy_that_does_not_work_is_not_shown(explain, patch):
    class Hopeful(Never):
        def explain(self, state, pod, node):
            yield Finding("it is so", Remedy("try this", pod_patch=patch))

    report = explain(make_node("n"), make_pod("p"), plugins=[Hopeful])
    assert (report.nearest_misses[0].findings, report.change) == (["it is so"], None)


def test_a_broken_hook_leaves_the_reason(explain):
    class Broken(Never):
        def explain(self, state, pod, node):
            return "text"

    (finding,) = explain(make_node("n"), make_pod("p"), plugins=[Broken]).rules[0].nodes["n"]
    assert finding.startswith("not [bold]today")
    assert finding.endswith("(the explain hook failed: explain must yield Findings)")


@pytest.mark.parametrize(("size", "result"), [(2, "fits"), (3, "unschedulable")])
def test_a_gang_is_judged_with_its_pending_members(explain, size, result):
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    group |= {"metadata": {"name": "g", "namespace": "default"}, "spec": {"minMember": size}}
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    members = [make_pod(f"m{number}", cpu=2, labels=labels) for number in range(size)]
    plugins = {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "PrioritySort"}]}
    profile = {"plugins": {"multiPoint": plugins}}
    report = explain(make_node("n"), group, *members, config={"profiles": [profile]})
    assert report.result == result
    assert ('Coscheduling: gang "g" waits: ' in shown(report)) == (result == "unschedulable")


def turned_down(pod, reason="Unschedulable", **status):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": "no gang"}
    return pod | {"status": {"conditions": [condition], **status}}


@pytest.mark.parametrize(
    ("pod", "result", "is_noted"),
    [
        (turned_down(make_pod("p")), "fits", True),
        (turned_down(make_pod("p"), "SchedulerError"), "fits", True),
        (turned_down(make_pod("p", cpu=2, priority=9)), "preempts", True),
        (turned_down(make_pod("p", cpu=2, priority=9), nominatedNodeName="n"), "preempts", False),
        (turned_down(make_pod("p", cpu=64)), "unschedulable", False),
        (
            turned_down(make_pod("p", schedulingGates=[{"name": "a"}]), "SchedulingGated"),
            "fits",
            False,
        ),
        (make_pod("p"), "fits", False),
    ],
)
def test_the_condition_is_quoted_if_the_report_contradicts_it(explain, pod, result, is_noted):
    report = explain(make_node("n"), make_pod("low", cpu=3, node="n"), pod)
    notes = disagreement_notes(pod, report, has_config=False)
    assert report.result == result
    assert ['"no gang"' in note for note in notes] == [True] * is_noted
