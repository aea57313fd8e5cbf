"""CEL selectors, which answer for a device as they do in kube-scheduler."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any

from pyscheduler.plugins.dynamic_resources.cel import environment, library, quantities, syntax
from pyscheduler.plugins.dynamic_resources.cel.rewrite import Reads, Rewrite, for_many
from pyscheduler.plugins.dynamic_resources.devices import Traits
from pyscheduler.plugins.dynamic_resources.objects import Attribute

BATCH = 60
"""How many answers fit an int. A call into the library costs far more than a simple selector."""
LONG_TEXT = 1000

_MISSING_KEY = re.compile(r'Key not found in map : "?([^"]*)"?')
_STATUS_CODE = re.compile(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$")
_LIMITS = {
    "Iteration budget exceeded": "10,000 or more iterations for one device",
    "recursion limit exceeded": "an expression that is nested this deeply",
    "Cannot parse serialized": "an expression that is nested this deeply",
}


class Expression:
    def __init__(self, text: str) -> None:
        self.reads: Reads | None = {}
        """Devices that agree in these, and in their layout, get one answer."""
        self.may_be_slow = False
        self._compile_error = ""
        try:
            rewrite = Rewrite(environment.parse(text))
            environment.check_types(text)
            self._program = environment.program(rewrite.result)
        except syntax.Unsupported as lacking:
            self._compile_error = f"CEL compile error: pyscheduler does not support {lacking}"
        except RuntimeError as error:
            self._compile_error = f"CEL compile error: {_cause(str(error))}"
        else:
            self._syntax, self.reads = rewrite.result, rewrite.reads
            self.may_be_slow = rewrite.may_be_slow or len(text) > LONG_TEXT

    def matches(self, traits: Traits) -> bool | str:
        """A string says why there is no answer."""
        return self._compile_error or self._evaluate(traits)

    def matches_each(self, batch: Sequence[Traits]) -> list[bool | str]:
        """For up to `BATCH` devices. If any has no answer, they are evaluated one by one."""
        if len(batch) == BATCH and not self._compile_error:
            library.evaluation.begin()
            with suppress(RuntimeError, ValueError, syntax.Unsupported):
                devices = {"all": list(map(self._variable, batch))}
                bits = self._program_for_many.eval(data={"device": devices}).plain_value()
                if isinstance(bits, int) and library.evaluation.is_affordable():
                    return [bit == "1" for bit in f"{bits:0{BATCH}b}"]
        return list(map(self.matches, batch))

    @cached_property
    def _program_for_many(self) -> Any:
        return environment.program(for_many(self._syntax))

    def _evaluate(self, traits: Traits) -> bool | str:
        library.evaluation.begin()
        try:
            result = self._program.eval(data={"device": self._variable(traits)})
            kind = result.type().name()
            value = result.plain_value() if kind in ("BOOL", "ERROR") else None
        except (RuntimeError, ValueError, syntax.Unsupported) as error:
            kind, value = "ERROR", str(error)
        if not library.evaluation.is_affordable():
            return "CEL runtime error: pyscheduler does not support this much work for one device"
        if isinstance(value, bool):
            return value
        if value is None:
            return f"CEL runtime error: the result is of type {kind.lower()}, not bool"
        return f"CEL runtime error: {_cause(value)}"

    def _variable(self, traits: Traits) -> dict[str, Any]:
        """Only what is read, since the library converts all that it is given."""
        device: dict[str, Any] = {"driver": traits.driver, "attributes": {}, "capacity": {}}
        device["allowMultipleAllocations"] = traits.terms.is_shareable
        for section, domain in traits.layout.domains:
            device[section][domain] = {}
        for field in traits.layout.fields if self.reads is None else self.reads:
            section, name = field
            for domain in traits.layout.fields.get(field, ()):
                key = f"{domain}/{name}"
                device[section][domain][name] = (
                    _attribute(traits.attributes[key])
                    if section == "attributes"
                    else library.quantity(quantities.of_capacity(traits.capacity[key]))
                )
        return device


@lru_cache(maxsize=256)
def compiled(text: str) -> Expression:
    return Expression(text)


@cache
def load_library() -> None:
    Expression("true").matches(Traits("", {}, {}))


def _attribute(attribute: Attribute) -> object:
    if attribute.version_value is not None:
        return library.semver(attribute.version_value)
    if (value := attribute.value) is None:
        raise ValueError("unsupported attribute value")
    return value


def _cause(message: str) -> str:
    for symptom, limit in _LIMITS.items():
        if symptom in message:
            return f"pyscheduler does not support {limit}"
    if missing := _MISSING_KEY.search(message):
        return f"no such key: {missing[1]}"
    return _STATUS_CODE.sub("", message).partition("\n")[0]
