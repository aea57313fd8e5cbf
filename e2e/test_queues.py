"""deploy/gpu and deploy/admission, applied over deploy."""

import contextlib
import re
from types import SimpleNamespace

import pytest
from kubernetes.dynamic.exceptions import ForbiddenError

from e2e.cluster import condition
from e2e.prometheus import scraping
from e2e.scheduler import NAMESPACE
from e2e.teams import CHARGED_TO, GPU, JOB_SIZE, PROFILE, QUEUE_LABEL, Team
from pyscheduler.testing import wait_for

DEPARTMENTS = {"research": {"vision": 4, "speech": 4}, "product": {"search": 2, "ads": 2}}
"""The teams' guarantees, which add up to the two nodes' GPUs."""
GPUS_PER_NODE = 6


@pytest.fixture(scope="module", autouse=True)
def gpu_install(installer, scheduler):
    with installer.crds(), installer.in_place_of_deploy("gpu"), installer.beside("admission"):
        scheduler.leader()
        yield


@pytest.fixture
def company(sandboxes, installer):
    """Has each department's Queue, and each Team, by name."""
    with contextlib.ExitStack() as stack:
        home, company = stack.enter_context(sandboxes()), {}
        nodes = home.nodes[:2]
        for node in nodes:
            home.advertise(node, GPU, GPUS_PER_NODE)
        for department, guarantees in DEPARTMENTS.items():
            spec = {"guaranteed": {GPU: sum(guarantees.values())}}
            parent = home.create_global("Queue", f"{home.name}-{department}", spec=spec)
            company[department] = parent
            for name, guaranteed in guarantees.items():
                sandbox = stack.enter_context(sandboxes())
                company[name] = Team(sandbox, name, parent, guaranteed, nodes, installer.image)
        teams = [each for each in company.values() if isinstance(each, Team)]
        for team in teams:  # only now, so that one round of status writes does for all
            team.wait_until_ready()
        yield SimpleNamespace(**company)
        # Else a waiting job may reclaim from a namespace that is being deleted, which is forbidden.
        for team in teams:
            team.stop()


def place(ordinal, team, used, share):
    return f"{ordinal} in queue {team.queue}, which uses {used} of its share of {share} {GPU}"


def victims_of(asker, team, count):
    """Waits for that many pods of `team` to have an event that names a job of `asker`."""

    def names_it(note):
        job = note.removeprefix(f"Reclaimed for job {asker.namespace}/")
        return job != note and job.partition(" ")[2].startswith(f"of queue {asker.queue}")

    def found():
        victims = {victim for victim, note in team.evictions().items() if names_it(note)}
        return len(victims) == count and victims

    return wait_for(found, 90, f"{count} victims of {asker.queue}")


@pytest.mark.timeout(600)
def test_four_teams_borrow_and_take_back_through_a_failover(cluster, scheduler, company):
    vision, speech, search, ads = company.vision, company.speech, company.search, company.ads

    # One team borrows all that is idle, from its own department and from the other.
    vision.submit(*(f"train-{number}" for number in range(6)))
    vision.wait_until_it_runs(12)
    vision.wait_until_shown(guaranteed=4, used=12, borrowed=8, waiting=0)
    vision.wait_until_shown(company.research, guaranteed=8, used=12, borrowed=4)
    charges = {pod["metadata"]["annotations"][CHARGED_TO] for pod in vision.pods("Running")}
    assert charges == {vision.queue}
    borrowers = vision.running()

    # Its neighbour takes back its guarantee. The Job controller's new pods wait in line.
    speech.submit("listen-0", "listen-1")
    speech.wait_until_it_runs(4)
    vision.wait_until_told(JOB_SIZE, place("1st", vision, 8, 8), place("2nd", vision, 8, 8))
    victims = victims_of(speech, vision, 4)
    assert victims == borrowers - vision.running()
    listeners = speech.running()

    # A new label must not move a charge, even for a leader that did not place the pod.
    for name in vision.running():
        relabel = {"metadata": {"labels": {QUEUE_LABEL: ads.queue}}}
        vision.user.patch("Pod", name, relabel, vision.namespace)
    old_leader = scheduler.leader()
    cluster.delete("Pod", old_leader, NAMESPACE)
    assert scheduler.leader() != old_leader  # first, or the old one might do the reclaiming
    search.submit("index")
    ads.submit("rank-0")

    search.wait_until_it_runs(2)
    ads.wait_until_it_runs(2)
    vision.wait_until_shown(guaranteed=4, used=4, borrowed=0, waiting=8)
    vision.wait_until_told(JOB_SIZE, place("4th", vision, 4, 4))
    victims |= victims_of(search, vision, 2) | victims_of(ads, vision, 2)
    assert victims == borrowers - vision.running()

    # With every team at its guarantee, one more job takes nothing.
    ads.submit("rank-1")
    ads.wait_until_told(JOB_SIZE, place("1st", ads, 2, 2))
    ads.wait_until_shown(company.product, guaranteed=4, used=4, borrowed=0, waiting=2)
    assert speech.running() == listeners

    # What a team leaves goes to its own department first.
    search.suspend("index")
    ads.wait_until_it_runs(4)
    ads.wait_until_shown(guaranteed=2, used=4, borrowed=2, waiting=0)
    speech.suspend("listen-0", "listen-1")
    vision.wait_until_it_runs(8)
    vision.wait_until_shown(used=8, borrowed=4, waiting=4)

    assert vision.evictions().keys() == victims
    assert [team.evictions() for team in (speech, search, ads)] == [{}, {}, {}]


def test_the_queues_command_shows_a_user_the_tree_and_their_own_jobs(company):
    vision, speech = company.vision, company.speech
    speech.submit("listen-0", "listen-1")
    speech.wait_until_it_runs(4)
    vision.submit(*(f"train-{number}" for number in range(4)))
    vision.wait_until_it_runs(8)
    vision.submit("late")
    vision.wait_until_told(JOB_SIZE, place("1st", vision, 8, 8))
    vision.wait_until_shown(used=8, waiting=2)
    vision.wait_until_shown(company.research, used=12, waiting=2)
    speech.wait_until_shown(used=4)

    printed = vision.user.pyscheduler("queues", f"--namespace={vision.namespace}")

    tree, jobs, note = printed.split("\n\n")
    # A row has the branch, the name, a bar, and then used, share and guaranteed.
    rows = re.findall(r"^([|`]- )?(\S+) +(?:-|\S+ +\d+%) +(\d+) +(\d+) +(\d+) ", tree, re.MULTILINE)
    shown = [(name, bool(branch), *map(int, figures)) for branch, name, *figures in rows]
    for department, teams in (
        ((company.research, False, 12, 12, 8), [(speech, 4, 4, 4), (vision, 8, 8, 4)]),
        ((company.product, False, 0, 0, 4), [(company.search, 0, 0, 2), (company.ads, 0, 0, 2)]),
    ):
        assert department in shown, printed
        below = shown[shown.index(department) + 1 :][:2]
        assert set(below) == {(team.queue, True, *figures) for team, *figures in teams}, printed
    assert set(re.findall(r"(\S+/\S+) +(running|\d+) +(\d/\d)", jobs)) == {
        *((f"{vision.namespace}/train-{number}", "running", "2/2") for number in range(4)),
        (f"{vision.namespace}/late", "1", "0/2"),
    }, printed
    assert "You may not list all nodes and pods" in note


def test_a_user_cannot_get_round_the_queue(company):
    vision, ads = company.vision, company.ads

    def is_refused():
        metadata = {"generateName": "stray-", "namespace": vision.namespace}
        try:
            vision.user.create("Pod", metadata, spec=vision.pod_spec(schedulerName="nobody"))
        except ForbiddenError as error:
            return f"must have schedulerName: {PROFILE}" in error.summary()
        return False

    wait_for(is_refused, 90, "the policy to be in force")
    with pytest.raises(ForbiddenError):
        vision.user.patch("Queue", vision.queue, {"spec": {"weight": 100}})
    with pytest.raises(ForbiddenError):
        vision.user.list("Pod", ads.namespace)

    vision.submit("guest", labels={QUEUE_LABEL: ads.queue})
    vision.submit("own")

    vision.wait_until_told(JOB_SIZE, ads.queue)
    vision.wait_until_it_runs(JOB_SIZE)
    assert all(name.startswith("own-") for name in vision.running())


def test_a_real_scrape_feeds_the_panels_and_the_alert(target, scheduler, company, tmp_path):
    def lacking():
        (rule,) = (r for r in prometheus.alerts() if r["name"] == "PyschedulerGuaranteeNotMet")
        return [alert["annotations"]["description"] for alert in rule["alerts"]]

    def free_gpus():
        series = prometheus.query(f'scheduler_fragmentation_free_gpus{{resource="{GPU}"}}')
        return sum(float(each["value"][1]) for each in series)

    def is_current():
        queue = vision.user.get("Queue", vision.queue)
        return condition(queue, "Ready")["observedGeneration"] == queue["metadata"]["generation"]

    vision, speech, ads = company.vision, company.speech, company.ads
    vision.submit(*(f"train-{number}" for number in range(6)))
    vision.wait_until_it_runs(12)
    speech.submit("listen")
    speech.wait_until_it_runs(2)
    target.cluster.patch("Queue", vision.queue, {"spec": {"minRuntime": "1h"}})
    wait_for(is_current, 90, "the scheduler to know the minRuntime")
    ads.submit("rank")
    ads.wait_until_shown(used=0, waiting=2)

    with scraping(target, scheduler, tmp_path) as prometheus:
        used = prometheus.wait_until_fed(of_queues=True, resource=GPU)

        assert "scheduler_fairshare_reclaimed_pods_total" in used
        expected = f"Queue {ads.queue} lacks 2 {GPU} of its guarantee."
        wait_for(lambda: expected in lacking(), 90, "the alert to be pending")

        ads.suspend("rank")
        vision.stop()
        wait_for(lambda: free_gpus() == 10, 90, "the GPUs that speech leaves to show as free")
