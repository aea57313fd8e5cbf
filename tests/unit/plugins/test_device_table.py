import json
import random
from types import SimpleNamespace

import numpy as np
import pytest

from pyscheduler.model.versions import OLDEST
from pyscheduler.plugins.dynamic_resources.budget import Budget
from pyscheduler.plugins.dynamic_resources.expressions import BATCH, compiled
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import ResourceSlice
from pyscheduler.plugins.dynamic_resources.pools import devices_of
from pyscheduler.plugins.dynamic_resources.selection import Answers
from pyscheduler.testing import make_node
from tests.support.devices import DRIVER, ask, attribute, claimant, device_class, devices, given

OWN = f'device.attributes["{DRIVER}"]'
CONDITIONS = [
    *(f"has({attribute(name)})" for name in "xy"),
    *(f"{attribute('x')} {rest}" for rest in ("== 'a'", "!= 1", "in ['b', 'c']", "== true", "> 0")),
    *(
        f"{attribute('y')} {rest}"
        for rest in ("== 1", "== 2.0", "in [1, 2]", f"== {attribute('x')}")
    ),
    f"'a' == {attribute('y')}",
    f"cel.bind(v, {attribute('x')}, v == 2 || v == 'c')",
    f"{OWN}.?y.orValue(0) == 0",
    f"{OWN}['x' + ''] == 'b'",
    f"{OWN}.exists(name, {OWN}[name] == 'b')",
    "device.attributes['b.io'].x == 'a'",
    "device.attributes.exists(domain, values, values.y == 2)",
    "'b.io' in device.attributes",
]


@pytest.mark.parametrize("seed", range(3))
def test_devices_that_are_taken_to_be_alike_get_one_answer(seed):
    """Whatever slices have come and gone, each device gets the answer that it would get alone."""
    dice, listeners, current = random.Random(seed), [], {}
    handle = SimpleNamespace(
        watch=lambda _, listener: listeners.append(listener), submit=id, kubernetes_version=OLDEST
    )
    inventory = Inventory(handle)
    texts = [*CONDITIONS, *(" || ".join(dice.sample(CONDITIONS, 2)) for _ in range(10))]
    kept = [Answers(inventory.table, text) for text in texts]
    values = ["a", "b", "c", "d", 0, 1, 2, 3, True, False]
    for _ in range(100):
        name = f"s{dice.randrange(5)}"
        specs = [
            {key: dice.choice(values) for key in ("x", "y", "b.io/x") if dice.random() < 0.8}
            for _ in range(dice.randrange(12))
        ]
        old = current.get(name)
        current[name] = ResourceSlice.from_json(json.dumps(devices(name, *specs)).encode())
        listeners[0](old, current[name])
        inventory.restock()
        answers, present = dice.choice(kept), list(inventory.devices.values())
        rows = np.array([device.row for device in present], int)
        codes = answers.of(rows, Budget(SimpleNamespace(monotonic=float)))
        for device, code in zip(present, codes, strict=True):
            answer = answers.errors[device.row] if code > 1 else bool(code)
            assert answer == compiled(answers.text).matches(device.traits), answers.text


@pytest.mark.parametrize("odd_one", [{"x": "v7"}, {}, {"x": 7}])
def test_a_batch_gets_the_answers_that_its_devices_get_alone(odd_one):
    specs = [{"x": f"v{number}"} for number in range(BATCH - 1)]
    resource_slice = ResourceSlice.from_json(json.dumps(devices("s", *specs, odd_one)).encode())
    batch = [device.traits for device in devices_of([resource_slice])]
    for text in (f"{attribute('x')}.contains('7')", f"!.{attribute('x')}.endsWith('1')", "1", "("):
        expression = compiled(text)
        assert expression.matches_each(batch) == list(map(expression.matches, batch))


@pytest.mark.parametrize("seed", range(3))
def test_many_nodes_are_searched_as_each_would_be_alone(pyscheduler_in_process, seed):
    dice, scheduler = random.Random(seed), pyscheduler_in_process()
    specs = {
        f"n{number}": [{"numa": dice.randrange(3), "big": dice.random() < 0.7} for _ in range(3)]
        for number in range(60)
    }
    scheduler.add(device_class(), *map(make_node, specs))
    scheduler.add(*(devices(node, *each) for node, each in specs.items()))
    scheduler.add(*(each for number in range(30) for each in claimant(f"q{number}")))
    taken = {name for n in range(30) for name in given(scheduler.get("ResourceClaim", f"q{n}"))}
    same = [{"matchAttribute": f"{DRIVER}/numa"}]
    scheduler.add(*claimant("p", ask(2, attribute("big")), constraints=same))

    def fits(node):
        usable = (each for n, each in enumerate(specs[node]) if f"{node}-{n}" not in taken)
        zones = [each["numa"] for each in usable if each["big"]]
        return len(set(zones)) < len(zones)

    assert scheduler.attempts("p")[0].feasible == set(filter(fits, specs))
