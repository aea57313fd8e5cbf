"""Label selectors and node selectors: their API form, and a compiled, hashable form."""

import re
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

import msgspec

from pyscheduler.model.caching import brief_cache
from pyscheduler.model.meta import Fields, HasMetadata

# No real label has such a key, so these let one index serve labels, namespace and state alike.
NAMESPACE_KEY = "<namespace>"
_TERMINATING = "<terminating>"

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_QUERY_FORMS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_QUALIFIED_NAME = re.compile(
    rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?",
    re.ASCII,
)
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


def is_qualified_name(text: str) -> bool:
    """Whether it can be the key of a label, or the name of a resource."""
    return _QUALIFIED_NAME.fullmatch(text) is not None


class UnsupportedConstraint(ValueError):
    """A constraint that cannot be evaluated. The pod stays pending with this message."""


class SelectorRequirement(Fields):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def problem(self) -> str | None:
        if self.operator not in _OPERATORS:
            return f'"{self.operator}" is not one of {", ".join(_OPERATORS)}'
        if self.operator in ("Gt", "Lt"):
            is_number = len(self.values) == 1 and as_int64(self.values[0]) is not None
            return None if is_number else f"{self.operator} needs exactly one value, an integer"
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            return f"{self.operator} {'takes no' if self.values else 'needs'} values"
        return None


class Requirement(NamedTuple):
    """One condition on one label."""

    key: str
    operator: str
    values: frozenset[str]

    @classmethod
    def of(cls, expression: SelectorRequirement) -> "Requirement":
        if expression.operator not in _OPERATORS:
            raise UnsupportedConstraint(f'"{expression.operator}" is not a valid selector operator')
        return cls(expression.key, expression.operator, frozenset(expression.values))

    def accepts(self, value: str | None) -> bool:
        """Whether the label's value, or None for its absence, meets the condition."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        actual, bound = as_int64(value), self.bound
        if actual is None or bound is None:
            return False
        return actual > bound if self.operator == "Gt" else actual < bound

    @property
    def bound(self) -> int | None:
        """Of Gt or Lt. Without one, nothing is accepted."""
        return as_int64(next(iter(self.values))) if len(self.values) == 1 else None


def as_int64(text: str | None) -> int | None:
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return number if -(2**63) <= (number := int(text)) < 2**63 else None


class Selector(msgspec.Struct, frozen=True):
    """Requirements that must all hold. Equal selectors hash alike, so they can key a cache."""

    requirements: frozenset[Requirement]

    EVERYTHING: ClassVar["Selector"]
    NOTHING: ClassVar["Selector"]

    @staticmethod
    def of(selector: "LabelSelector | None") -> "Selector":
        """As in the API, an absent selector matches nothing and an empty one everything."""
        if selector is None:
            return Selector.NOTHING
        return _compile(tuple(selector.match_labels.items()), selector.match_expressions)

    @staticmethod
    def from_labels(labels: Mapping[str, str]) -> "Selector":
        return _compile(tuple(labels.items()), ())

    def matches(self, labels: Mapping[str, str]) -> bool:
        for each in self.requirements:
            value = labels.get(each.key)
            if not (value in each.values if each.operator == "In" else each.accepts(value)):
                return False
        return True

    def selects(self, candidate: HasMetadata) -> bool:
        """As `matches`, and also honouring `in_namespaces` and `not_terminating`."""
        return self.matches(selectable_labels(candidate))

    def in_namespaces(self, namespaces: Iterable[str]) -> "Selector":
        return Selector(
            self.requirements | {Requirement(NAMESPACE_KEY, "In", frozenset(namespaces))}
        )

    def not_terminating(self) -> "Selector":
        return Selector(self.requirements | {Requirement(_TERMINATING, "NotIn", frozenset([""]))})

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(self.requirements | other.requirements)

    def as_query(self) -> str:
        """As the API's `labelSelector` parameter. Raises `ValueError` if that cannot say it."""
        parts = []
        for key, operator, values in self.requirements:
            if not (is_qualified_name(key) and operator in _QUERY_FORMS):
                raise ValueError(f'a watch cannot select by "{key}" {operator}')
            parts.append(_QUERY_FORMS[operator].format(key, ",".join(sorted(values))))
        return ",".join(sorted(parts))

    @property
    def anchors(self) -> list[Requirement]:
        """The requirements that list the values a match must have, which an index can look up."""
        return [requirement for requirement in self.requirements if requirement.operator == "In"]


Selector.EVERYTHING = Selector(frozenset())
Selector.NOTHING = Selector(frozenset([Requirement("", "In", frozenset())]))


def selectable_labels(candidate: HasMetadata) -> dict[str, str]:
    """An object's labels, with what `in_namespaces` and `not_terminating` look at."""
    metadata = candidate.metadata
    labels = {**metadata.labels, NAMESPACE_KEY: metadata.namespace}
    if metadata.deletion_timestamp is not None:
        labels[_TERMINATING] = ""
    return labels


@brief_cache(maxsize=16384)
def _compile(
    labels: tuple[tuple[str, str], ...], expressions: tuple[SelectorRequirement, ...]
) -> Selector:
    equalities = [Requirement(key, "In", frozenset([value])) for key, value in labels]
    return Selector(frozenset([*equalities, *map(Requirement.of, expressions)]))


class LabelSelector(Fields):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[SelectorRequirement, ...] = ()

    def __hash__(self) -> int:
        """So that what is worked out from one pod's rules can serve its replicas."""
        return hash((frozenset(self.match_labels.items()), self.match_expressions))


class NodeSelectorTerm(Fields):
    match_expressions: tuple[SelectorRequirement, ...] = ()
    match_fields: tuple[SelectorRequirement, ...] = ()

    def matches(self, node: HasMetadata) -> bool:
        labels, fields = node.metadata.labels, {"metadata.name": node.metadata.name}
        return (
            bool(self.match_expressions or self.match_fields)
            and _compile((), self.match_expressions).matches(labels)
            and _compile((), self.match_fields).matches(fields)
        )

    def problem(self) -> str | None:
        """What the API server would refuse, for a term that has not been through it."""
        for field in self.match_fields:
            if field.key != "metadata.name" or field.operator not in ("In", "NotIn"):
                return "matchFields can only have the key metadata.name, with In or NotIn"
        expressions = (*self.match_expressions, *self.match_fields)
        return next(filter(None, (expression.problem() for expression in expressions)), None)


class NodeSelector(Fields):
    """Matches a node that matches any term. An empty term matches no node."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, node: HasMetadata) -> bool:
        return any(term.matches(node) for term in self.node_selector_terms)
