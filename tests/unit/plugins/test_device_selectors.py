import subprocess
import sys

import pytest

from pyscheduler.plugins.dynamic_resources.devices import Traits
from pyscheduler.plugins.dynamic_resources.expressions import Expression
from pyscheduler.plugins.dynamic_resources.objects import Attribute
from pyscheduler.testing import InProcessScheduler, make_node
from tests.support import selectors
from tests.support.devices import (
    ask,
    claimant,
    device_class,
    gpus,
)

DEVICE = Traits(
    "a.io",
    {
        "a.io/model": Attribute(string_value="H100"),
        "a.io/cores": Attribute(int_value=0),
        "a.io/ecc": Attribute(bool_value=False),
        "b.io/driver": Attribute(version_value="1.10.0+build"),
    },
    {"a.io/memory": "1Gi"},
)
MEMORY, VERSION = 'device.capacity["a.io"].memory', 'device.attributes["b.io"].driver'


@pytest.mark.parametrize(
    "text",
    [
        'device.driver == "a.io" && device.attributes["a.io"].model.lowerAscii() == "h100"',
        'cel.bind(a, device.attributes["a.io"], a.cores == 0 && !a.ecc)',
        '!has(device.attributes["c.io"].model) && !("c.io" in device.attributes)'
        ' || device.capacity["c.io"].size() == 0',
        '!("c.io" in device.attributes)',
        'device.attributes["c.io"].?model.orValue("none") == "none"',
        f'{MEMORY} == quantity("1024Mi") && {MEMORY}.compareTo(quantity("1G")) == 1',
        f'{MEMORY}.isLessThan(quantity("1.1Gi")) && !{MEMORY}.isGreaterThan(quantity("1Gi"))',
        f'{MEMORY}.add(1).sub(quantity("1Gi")).asInteger() == 1',
        '!quantity("1500m").isInteger() && quantity("1500m").asApproximateFloat() == 1.5',
        'isQuantity("2e3") && !isQuantity("2 GB") && quantity("-1m").sign() == -1',
        f'{VERSION} == semver("1.10.0") && {VERSION}.isGreaterThan(semver("1.9.0"))',
        f'{VERSION}.isGreaterThan(semver("1.10.0-rc.1")) && {VERSION}.minor() == 10',
        'semver("1.0.0-rc.2").isLessThan(semver("1.0.0-rc.10"))',
        'semver("1.0.0-9").isLessThan(semver("1.0.0-a")) && semver("v1.02", true).patch() == 0',
        '!isSemver("v1.0") && isSemver("v1.0", true) && !isSemver("01.0.0")',
        "sets.contains([1, 2], [2]) && !sets.intersects([1], [2]) && sets.equivalent([1, 1], [1])",
    ],
)
def test_true_and_its_negation_false(text):
    assert Expression(text).matches(DEVICE) is True
    assert Expression(f"!({text})").matches(DEVICE) is False


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('device.attributes["a.io"].speed > 1', "runtime error: no such key: speed"),
        ('device.attributes["c.io"].model == "x"', "runtime error: no such key: model"),
        ('device.attributes["a.io"].cores', "of type int, not bool"),
        (f"{MEMORY}.compareTo({VERSION}) == 0", "expected a quantity"),
        ('quantity("lots").isInteger()', "'lots' is not a quantity"),
        ('quantity("1m").asInteger() == 0', "cannot convert value to integer"),
        (f'{MEMORY} > quantity("1")', "compile error"),
        ('isUrl("x")', "undeclared reference to 'isUrl'"),
        ('1 < 1.5 && 1 < "a"', "no matching overload for '_<_' applied to '(int, string)'"),
        ("", "compile error"),
    ],
)
def test_a_failure_is_named_and_is_no_match(text, problem):
    assert problem in Expression(text).matches(DEVICE)


@pytest.fixture(scope="module")
def attempt():
    """Gives a pod's node, or else its message, on a cluster with the one device."""
    resource_slice = gpus("a")
    resource_slice["spec"]["devices"] = [selectors.DEVICE]

    def attempt(text):
        scheduler.add(*claimant("p", ask(1, text)))
        outcome = scheduler.node_of("p") or scheduler.message("p")
        scheduler.delete("Pod", "p")
        scheduler.delete("ResourceClaim", "p")
        return outcome

    with InProcessScheduler() as scheduler:
        scheduler.add(make_node("a"), device_class(), resource_slice)
        yield attempt


@pytest.mark.parametrize("text", selectors.TRUE)
def test_what_kube_scheduler_accepts(attempt, text):
    assert attempt(text) == "a"
    assert "1 cannot allocate all claims" in attempt(f"!({text})")


@pytest.mark.parametrize("text", selectors.FALSE)
def test_what_kube_scheduler_passes_over(attempt, text):
    assert "1 cannot allocate all claims" in attempt(text)


@pytest.mark.parametrize("text", selectors.ERRORS)
def test_what_fails_in_kube_scheduler(attempt, text):
    assert "selector #0: CEL runtime error" in attempt(text)


@pytest.mark.parametrize(("text", "words"), selectors.UNSUPPORTED.items())
def test_what_we_cannot_evaluate_is_named(attempt, text, words):
    assert words in attempt(text)


def test_the_library_is_not_loaded_until_there_is_an_expression():
    code = "import sys, pyscheduler.plugins; sys.exit('cel_expr_python' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
