"""The CEL library, set up for devices. It is large, so it is imported on first use.

Whatever goes wrong in it is a `RuntimeError`.
"""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from pyscheduler.plugins.dynamic_resources.cel import syntax
from pyscheduler.plugins.dynamic_resources.cel.library import FUNCTIONS, UNDECLARED

_EXTENSIONS = ("bindings", "lists", "optional", "sets", "strings", "two-var-comprehensions")
_CHECKER_ERROR = re.compile(r"(?:^|: )ERROR: <input>:(.*)", re.MULTILINE)
_NUMBER = "(int|uint|double)"
_MIXED_COMPARISON = re.compile(rf"overload for '_[<>]=?_' applied to '\({_NUMBER}, {_NUMBER}\)'")


def parse(text: str) -> syntax.Expr:
    return syntax.decode(_environment().compile(text, disable_check=True).serialize())


def check_types(text: str) -> None:
    """The library can compare an int with a double, but its checker cannot be told to allow it."""
    try:
        _environment(for_checking=True).compile(text)
    except RuntimeError as error:
        for problem in _CHECKER_ERROR.findall(str(error)) or [str(error)]:
            if not _MIXED_COMPARISON.search(problem):
                raise RuntimeError(problem) from None


def program(expr: syntax.Expr) -> Any:
    return _environment().deserialize(syntax.encode(expr))


@cache
def _environment(*, for_checking: bool = False) -> Any:
    from cel_expr_python import cel

    overloads = defaultdict(list)
    functions = FUNCTIONS + UNDECLARED if for_checking else FUNCTIONS
    for name, signatures, result, implementation in functions:
        for signature in signatures:
            overloads[name.removeprefix(".")].append(
                cel.Overload(
                    f"{name} {signature}",
                    return_type=getattr(cel.Type, result),
                    parameters=[getattr(cel.Type, each) for each in signature.split()],
                    is_member=name.startswith("."),
                    impl=implementation,
                )
            )
    extensions = ", ".join(f"{{name: {name}}}" for name in _EXTENSIONS)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(f"extensions: [{extensions}]"),
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
