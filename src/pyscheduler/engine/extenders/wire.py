"""The JSON of requests and replies. A reply that is not as it should be raises `BadReply`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from pyscheduler.framework import NodeInfo, Pod, PreemptionCandidate
from pyscheduler.framework.backend import ExtenderError
from pyscheduler.telemetry.logs import printable

_LONGEST_TEXT = 512
_NULL = Raw(b"null")


class BadReply(ExtenderError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"bad reply: {as_text(problem)}", code=200)


class Refusal(ExtenderError):
    """The reply's own `Error`."""

    def __init__(self, message: str) -> None:
        super().__init__(as_text(message), code=200)


def as_text(text: str) -> str:
    """An extender's words, made fit for a pod's condition and a terminal."""
    return printable(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...")


# Requests. Objects go in as the bytes that the API server sent.


def nodes_request(pod: Pod, nodes: Iterable[NodeInfo], *, names_only: bool) -> bytes:
    request: dict[str, Any] = {"Pod": Raw(pod.json), "Nodes": None, "NodeNames": None}
    if names_only:
        request["NodeNames"] = [node.name for node in nodes]
    else:
        request["Nodes"] = {"metadata": {}, "items": [Raw(node.node.json) for node in nodes]}
    return msgspec.json.encode(request)


def preempt_request(
    pod: Pod, candidates: Sequence[PreemptionCandidate], whole_pods: Mapping[str, bytes] | None
) -> bytes:
    """`whole_pods` has each victim's JSON by UID. Without it only the UIDs are sent."""
    victims = {
        candidate.node_name: {
            "Pods": [
                {"UID": victim.uid} if whole_pods is None else Raw(whole_pods[victim.uid])
                for victim in candidate.victims
            ],
            "NumPDBViolations": candidate.budget_violations,
        }
        for candidate in candidates
    }
    return msgspec.json.encode(
        {
            "Pod": Raw(pod.json),
            "NodeNameToVictims": None if whole_pods is None else victims,
            "NodeNameToMetaVictims": victims if whole_pods is None else None,
        }
    )


def bind_request(pod: Pod, node_name: str) -> bytes:
    return msgspec.json.encode(
        {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": node_name}
    )


# Replies.


class FilterReply(NamedTuple):
    passed: list[str]
    failed: dict[str, str]
    unresolvable: dict[str, str]


def filter_reply(body: bytes, *, names_only: bool) -> FilterReply:
    reply = _without_error(body)
    passed = reply.get("NodeNames", list[str]) if names_only else None
    if passed is None:
        passed = [
            node.object("metadata").get("name", str) or ""
            for node in reply.object("Nodes").objects("items")
        ]
    failed, unresolvable = (
        {node: reason or "" for node, reason in (reply.get(key, _Reasons) or {}).items()}
        for key in ("FailedNodes", "FailedAndUnresolvableNodes")
    )
    return FilterReply(passed, failed, unresolvable)


def prioritize_reply(body: bytes) -> list[tuple[str, int]]:
    items = map(_Object, _decode(body, list[Raw], "the body") or ())
    return [(item.get("Host", str) or "", item.get("Score", int) or 0) for item in items]


def preempt_reply(body: bytes) -> dict[str, tuple[list[str], int]]:
    """By node, the victims' UIDs and the number of budgets' violations."""
    kept = {}
    for node, raw in (_Object(body).get("NodeNameToMetaVictims", dict[str, Raw]) or {}).items():
        victims = _Object(raw)
        uids = [pod.get("UID", str) or "" for pod in victims.objects("Pods")]
        kept[node] = uids, victims.get("NumPDBViolations", int) or 0
    return kept


def bind_reply(body: bytes) -> None:
    _without_error(body)


_Reasons = dict[str, str | None]


class _Object:
    """As Go reads a struct: keys in any letter case, and null the same as absent.

    Only the values that are asked for are parsed, which spares most of each echoed node.
    """

    __slots__ = ("_fields",)

    def __init__(self, json: bytes | Raw) -> None:
        fields = _decode(json, dict[str, Raw], "") or {}
        self._fields: dict[str, Raw] = {key.lower(): value for key, value in fields.items()}

    def get(self, key: str, kind: Any) -> Any:
        return _decode(self._fields.get(key.lower(), _NULL), kind, key)

    def object(self, key: str) -> "_Object":
        return _Object(self._fields.get(key.lower(), _NULL))

    def objects(self, key: str) -> Iterable["_Object"]:
        return map(_Object, self.get(key, list[Raw]) or ())


def _without_error(body: bytes) -> _Object:
    reply = _Object(body)
    if message := reply.get("Error", str):
        raise Refusal(message)
    return reply


def _decode(json: bytes | Raw, kind: Any, what: str) -> Any:
    try:
        return _decoder(kind).decode(json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadReply(f"{what}: {error}" if what else str(error)) from None


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind | None)
