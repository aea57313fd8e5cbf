import subprocess
import sys

import pytest

from pyscheduler.plugins.dynamic_resources.devices import Traits
from pyscheduler.plugins.dynamic_resources.expressions import Expression
from pyscheduler.plugins.dynamic_resources.objects import Attribute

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
        ('isURL("x")', "undeclared reference to 'isURL'"),
        ("", "compile error"),
    ],
)
def test_a_failure_is_named_and_is_no_match(text, problem):
    assert problem in Expression(text).matches(DEVICE)


def test_the_library_is_not_loaded_until_there_is_an_expression():
    code = "import sys, pyscheduler.plugins; sys.exit('cel_expr_python' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
