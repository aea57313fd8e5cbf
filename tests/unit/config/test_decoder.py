import enum
from typing import Annotated, Any

import msgspec
import pytest
from msgspec import Meta

from pyscheduler.config import ConfigError, Duration, PluginArgs
from pyscheduler.config.decoder import decode
from pyscheduler.config.document import read_documents
from pyscheduler.model.podspec import TopologySpreadConstraint


class Colour(enum.Enum):
    RED = "red"


class Circle(PluginArgs, tag=True):
    radius: int


class Square(PluginArgs, tag=True):
    side_length: int


class Picky(PluginArgs):
    divisor: int

    def __post_init__(self):
        if 1 / self.divisor < 0:
            raise ValueError("it is negative")


def decoded(text, kind):
    (document,) = read_documents(f"v: {text}", "f")
    return decode(document["v"], kind)


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("2", float, 2.0),
        ("2", str | float | int, 2),
        ("null", int | None, None),
        ("{a: [1, null]}", Any, {"a": [1, None]}),
        ("{1: a}", dict[int, str], {1: "a"}),
        ("[1, a]", tuple[int, str], (1, "a")),
        ("[a, a]", frozenset[str], frozenset("a")),
        ("red", Colour, Colour.RED),
        ("aGk=", bytes, b"hi"),
        ("{type: Square, sideLength: 2}", Circle | Square, Square(2)),
        ("1h30m", Duration, Duration(5400)),
        ("-1.5ms", Duration, Duration(-0.0015)),
        ("'0'", Duration | None, Duration(0)),
    ],
)
def test_values_take_the_declared_type(text, kind, value):
    result = decoded(text, kind)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("true", int, "v: expected a whole number, got true"),
        ("1.5", int, "v: expected a whole number, got 1.5"),
        ("1e30", int, "v: the number is too large"),
        ("'3'", int, 'v: expected a whole number, got "3"; remove the quotes'),
        ("no", str, "v: expected a string, got false; put it in quotes"),
        ("{a: 1}", list[int], 'v: expected a list, got a mapping; start each item with "- "'),
        ("[a, null]", list[str], "v[1]: expected a string, got nothing"),
        ("[1]", tuple[int, int], "v: expected 2 items, got 1"),
        ("Red", Colour, 'v: expected one of red, got "Red"; did you mean "red"?'),
        ("'@'", bytes, "v: expected base64"),
        ("30", Duration, "v: expected a duration with a unit, such as 500ms, 10s or 1h30m; got 30"),
        ("9999999h", Duration, 'v: the duration is too long; got "9999999h"'),
        ("0s", Annotated[Duration, Meta(gt=0)], 'v: must be greater than 0s, got "0s"'),
        ("[]", Annotated[list[int], Meta(min_length=1)], "v: must not be empty"),
        ("b", Annotated[str, Meta(pattern="^a")], 'v: must match ^a, got "b"'),
        ("{token: hunter2}", dict[str, int], "v.token: expected a whole number, got a string"),
        ("{type: Square}", Circle | Square, "v.sideLength: is required"),
        ("{divisor: -1}", Picky, "v: it is negative"),
        ("{divisor: 0}", Picky, "v: checking it raised ZeroDivisionError: division by zero"),
        (
            "[{max_skew: 1}]",
            tuple[TopologySpreadConstraint, ...],
            'v[0].max_skew: unknown field; did you mean "maxSkew"?',
        ),
    ],
)
def test_a_wrong_value_is_named_with_its_path(text, kind, message):
    with pytest.raises(ConfigError) as caught:
        decoded(text, kind)
    assert str(caught.value) == f"f:1: {message}"


def test_args_are_frozen_and_camel_cased():
    assert msgspec.to_builtins(Square(2)) == {"type": "Square", "sideLength": 2}
    with pytest.raises(AttributeError):
        Square(2).side_length = 3
