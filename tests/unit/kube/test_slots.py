"""Writes against a model of a server, in virtual time."""

import asyncio
import contextlib
import itertools
from collections import Counter, defaultdict
from random import Random

import pytest

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport import slots as slots_module
from pyscheduler.kube.transport import window as window_module
from pyscheduler.kube.transport.slots import Slots
from pyscheduler.kube.writes import write_queue as write_queue_module
from pyscheduler.kube.writes.write_queue import WriteQueue
from pyscheduler.offline.world.virtual_time import VirtualTimeLoop

USUAL = 32


class Server:
    """It serves `rate` writes a second, `round_trip` away, and throttles above `seats` at once."""

    def __init__(self, loop):
        self.loop, self.slots = loop, Slots(USUAL)
        self.round_trip, self.rate, self.seats = 0.002, 1000, 10**6
        self.webhook_seconds, self.refusing = {}, set()
        self.in_flight, self.sent, self.throttled = Counter(), Counter(), 0
        self.done_at = defaultdict(list)
        self.tasks = []
        self._free_at = 0.0

    def submit(self, namespace, count=1):
        self.tasks += [self.loop.create_task(self._write(namespace)) for _ in range(count)]

    def run(self, seconds):
        self.loop.run_for(seconds)

    def rate_of(self, namespace, seconds):
        before = len(self.done_at[namespace])
        self.run(seconds)
        return (len(self.done_at[namespace]) - before) / seconds

    async def _write(self, namespace):
        with contextlib.suppress(ApiError):
            async with self.slots.take(namespace) as slot:
                slot.sending()
                while self.in_flight.total() >= self.seats:
                    await asyncio.sleep(self.round_trip)
                    self.throttled += 1
                    slot.throttled()
                    await asyncio.sleep(1)
                    slot.sending()
                await self.serve(namespace)
            self.done_at[namespace].append(self.loop.time())

    async def serve(self, namespace):
        self.sent[namespace] += 1
        self.in_flight[namespace] += 1
        try:
            await asyncio.sleep(self.round_trip + self.webhook_seconds.get(namespace, 0))
            if namespace in self.refusing:
                raise ApiError(500, "failed calling webhook")
            self._free_at = max(self._free_at, self.loop.time()) + 1 / self.rate
            await asyncio.sleep(self._free_at - self.loop.time())
        finally:
            self.in_flight[namespace] -= 1


@pytest.fixture
def server(monkeypatch):
    with contextlib.closing(VirtualTimeLoop()) as loop:
        for module in (slots_module, window_module, write_queue_module):
            monkeypatch.setattr(module, "time", loop)
        yield (server := Server(loop))
        for task in server.tasks:
            task.cancel()
        loop.run_for(1)


def test_a_busy_server_nearby_is_kept_busy_by_about_the_usual_number(server):
    server.submit("a", 5000)
    assert server.rate_of("a", 4) > 990
    assert server.in_flight.total() < USUAL + 8


def test_a_distant_server_is_kept_as_busy_and_no_more_is_queued_in_it(server):
    server.round_trip = 0.1
    server.submit("a", 5000)
    server.run(1)
    assert server.rate_of("a", 3) > 990
    assert server.in_flight.total() == pytest.approx(100 + USUAL, abs=8)


def test_the_window_has_a_ceiling_and_follows_the_server_back(server):
    server.round_trip = 0.8
    server.submit("a", 5000)
    server.run(10)
    assert server.in_flight.total() == 6 * USUAL
    server.round_trip = 0.002
    server.run(1.5)
    assert server.in_flight.total() < USUAL + 8


def test_throttling_narrows_the_window_and_blames_no_namespace(server):
    server.round_trip, server.seats = 0.1, 12
    server.submit("a", 20_000)
    server.run(5)
    throttled = server.throttled
    for _ in range(10):
        server.run(1)
        assert server.slots.window.size < USUAL
        assert not server.slots.stalled
    assert server.throttled - throttled < 100, "the usual number would be throttled 200 times"
    server.seats = 10**6
    server.run(12)
    assert server.slots.window.size > USUAL


def test_a_server_that_throttles_only_after_a_long_queue_narrows_the_window_too(server):
    server.round_trip, server.seats = 3, 12
    server.submit("a", 1000)
    server.run(3.1)
    assert server.slots.window.size < USUAL


def test_the_window_widens_again_though_every_reply_is_late(server):
    server.seats = 0
    server.submit("a", 5000)
    server.run(8)
    assert server.slots.window.size == 1
    server.seats, server.round_trip = 10**6, 1.5
    server.run(30)
    assert server.in_flight.total() == server.slots.window.size == USUAL


def test_a_newcomer_does_not_wait_behind_a_backlog(server):
    server.submit("a", 5000)
    server.run(0.5)
    server.submit("b")
    server.run(0.05)
    assert server.done_at["b"]


def test_slow_replies_win_a_namespace_no_more_than_its_share(server):
    server.webhook_seconds["slow"] = 0.9
    server.submit("slow", 500)
    server.submit("quick", 5000)
    server.run(1)
    assert server.rate_of("quick", 3) > 900


@pytest.mark.parametrize(("namespaces", "seconds"), [(1, 1), (5, 1), (40, 2)])
def test_writes_that_hang_hold_up_others_once_and_briefly(server, namespaces, seconds):
    hanging = [f"hangs-{number}" for number in range(namespaces)]
    for namespace in hanging:
        server.webhook_seconds[namespace] = 10
        server.refusing.add(namespace)
        server.submit(namespace, 2000 // namespaces)
    server.run(0.01)
    server.submit("other")
    server.run(seconds + 0.1)
    assert server.done_at["other"]
    server.run(3)
    assert server.slots.stalled == set(hanging)
    for _ in range(60):
        server.submit("other", 100)
        assert server.rate_of("other", 0.5) == 200
    assert server.in_flight.total() <= max(USUAL, namespaces)


def test_writes_that_are_refused_at_once_are_paced(server):
    server.refusing.add("refused")
    server.submit("refused", 5000)
    server.submit("other", 5000)
    assert server.rate_of("other", 4) > 950
    assert server.sent["refused"] < 4 * 140


def test_a_namespace_recovers_its_full_rate(server):
    server.round_trip, server.webhook_seconds["a"] = 0.1, 10
    server.submit("a", 5000)
    server.run(5)
    server.webhook_seconds.clear()
    server.run(7)
    assert not server.slots.stalled
    assert server.rate_of("a", 1) > 990


def test_what_piled_up_while_a_namespace_was_stalled_is_no_pressure_once_it_recovers(server):
    async def write(key, slot):
        slot.sending()
        await server.serve("a")

    def add(keys):
        for key in keys:
            server.loop.call_soon(queue.add, key)

    options = {"give_way": lambda: False, "max_delay": 1, "urgent_length": 512}
    queue = WriteQueue("a status", write, print, lambda key: "a", **options)
    server.rate, server.webhook_seconds["a"] = 200, 3
    add(range(3000))
    server.run(2)
    server.webhook_seconds.clear()
    server.run(3)
    assert 2000 < len(queue.unwritten) < 2900
    assert queue.pressure == 0

    add(range(3000, 3500))
    server.run(1.5)
    assert 0 < queue.pressure < 500, "new keys count, and each write makes room for another"
    server.run(20)
    assert (len(queue.unwritten), queue.pressure) == (0, 0)


def test_one_write_that_hangs_does_not_stall_its_busy_namespace(server):
    server.webhook_seconds["a"] = 10
    server.submit("a")
    server.run(0.01)
    server.webhook_seconds.clear()
    server.submit("a", 5000)
    server.run(2)
    assert not server.slots.stalled


@pytest.mark.parametrize("seed", range(10))
def test_every_write_ends_and_nothing_is_left_whatever_happens(server, seed):
    rng = Random(seed)
    for _, namespace in itertools.product(range(15), "abcd"):
        server.webhook_seconds[namespace] = rng.choice([0, 0, 0.3, 3])
        server.refusing ^= {namespace} if rng.random() < 0.3 else set()
        server.seats = rng.choice([20, 10**6, 10**6])
        server.submit(namespace, rng.randrange(40))
        for task in rng.sample(server.tasks, len(server.tasks) // 20):
            task.cancel()
        server.run(rng.choice([0, 0.001, 0.5]))
    server.run(3000)
    assert all(task.cancelled() or task.result() is None for task in server.tasks)
    slots = server.slots
    assert (slots.held, slots.stalled, slots._lanes, slots._due_at) == (0, set(), {}, {})
