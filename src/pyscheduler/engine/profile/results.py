"""What each kind of hook may return, checked at the boundary so that the engine can trust it."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from pyscheduler.engine.profile.hooks import BadResult, status_only
from pyscheduler.framework import (
    Code,
    Excess,
    Finding,
    Floats,
    Gang,
    Guarantees,
    Ints,
    Mask,
    Nodes,
    Outlook,
    Placement,
    Pod,
    PostFilterResult,
    PreFilterResult,
    Reuse,
    Status,
)
from pyscheduler.framework.supply import Supplies

Scores = Ints | Floats | float

_SKIP = Status.skip()
_INT64 = np.dtype(np.int64)


def pre_filter_result(result: object) -> PreFilterResult | Status | None:
    if result is _SKIP:  # by far the commonest answer
        return _SKIP
    if isinstance(result, PreFilterResult):
        if isinstance(result.node_names, str):
            raise BadResult("PreFilterResult takes a set of node names, not one name")
        return PreFilterResult(frozenset(result.node_names))
    return status_only(result)


def post_filter_result(result: object) -> PostFilterResult | Status | None:
    if not isinstance(result, PostFilterResult):
        return status_only(result)
    if not (
        isinstance(result.nominated_node_name, str | None) and isinstance(result.status, Status)
    ):
        raise BadResult("PostFilterResult takes a node's name and a Status")
    return result


def rejections(result: object) -> list[tuple[Mask, Status]] | Status | None:
    """The pairs that reject any node. A bare Status is the answer for all nodes."""
    if result is None or isinstance(result, Status):
        return status_only(result)
    found = []
    for pair in result if hasattr(result, "__iter__") else [result]:
        mask, status = pair if isinstance(pair, tuple) and len(pair) == 2 else (None, None)
        if not (isinstance(status, Status) and isinstance(mask, np.ndarray) and mask.dtype == bool):
            raise BadResult("filter_nodes must yield pairs of a boolean array and a Status")
        if status.code is not Code.SUCCESS and np.count_nonzero(mask):
            found.append((mask, status))
    return found


def scores(result: Any) -> Scores | Status:
    if type(result) is np.ndarray and result.dtype is _INT64 and result.ndim == 1:
        return result
    if type(result) is int or isinstance(result, Status):
        return result
    if isinstance(result, Real):
        return float(result)
    array = np.asarray(result)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise BadResult(f"returned {result!r:.60}, not a number for each node")
    if array.dtype.kind == "f":
        return array.astype(np.float64, copy=False)
    return array.astype(np.int64, copy=False)


def normalized_scores(result: Any) -> Scores | Status | None:
    """None if the plugin changed the array in place."""
    return status_only(result) if result is None or isinstance(result, Status) else scores(result)


def reuse(result: object) -> Reuse | None:
    if not isinstance(result, Reuse | None):
        raise BadResult(f"returned {result!r:.60}, not a Reuse or None")
    return result


def sort_key(result: object) -> tuple[Any, ...]:
    key = result if isinstance(result, tuple) else (result,)
    for part in key:
        if not isinstance(part, int | float | str) or part != part:
            raise BadResult(f"returned {result!r:.60}, not a tuple of numbers and strings")
    return key


def findings(result: object) -> list[Finding]:
    found: list[Any] = (
        list(result) if isinstance(result, Iterable) else [result] * (result is not None)
    )
    if not all(isinstance(each, Finding) for each in found):
        raise BadResult("explain must yield Findings")
    return found


def gang(result: object) -> Gang | None:
    if not isinstance(result, Gang | None):
        raise BadResult(f"returned {result!r:.60}, not a Gang or None")
    return result


def placements(result: Any) -> Iterator[Placement] | None:
    """Each is checked as it is drawn."""
    return None if result is None else map(_placement, result)


def _placement(it: object) -> Placement:
    if isinstance(it, Placement) and isinstance(it.nodes, Nodes) and isinstance(it.shortfall, str):
        return it._replace(members=frozenset(it.members or ()))
    raise BadResult("gang_placements must yield Placements")


def amounts(result: object) -> dict[str, int]:
    if not isinstance(result, Mapping | None):
        raise BadResult(f"returned {result!r:.60}, not amounts by resource")
    return {name: int(amount) for name, amount in (result or {}).items() if amount >= 1}


def supplies(result: object) -> Supplies:
    if not isinstance(result, Mapping | None):
        raise BadResult(f"returned {result!r:.60}, not functions by resource")
    return result or {}


def excesses(result: Any) -> list[Excess]:
    found = list(result or ())
    if not all(isinstance(each, Excess) and isinstance(each.among, Iterable) for each in found):
        raise BadResult("exceeded_limits must yield Excesses")
    return [each for each in found if each.amount > 0]


def mask(result: object) -> Mask | None:
    if not (result is None or (isinstance(result, np.ndarray) and result.dtype == bool)):
        raise BadResult(f"returned {result!r:.60}, not a boolean array")
    return result


def protection(result: object) -> Mask | Guarantees | None:
    if not isinstance(result, Guarantees):
        return mask(result)
    surplus = {name: np.asarray(each, np.float64) for name, each in result.surplus.items()}
    return Guarantees(np.asarray(result.owners, np.int64), surplus)


def consent(result: object) -> bool:
    if not isinstance(result, bool | np.bool_ | None):
        raise BadResult(f"returned {result!r:.60}, not True, False or None")
    return result is None or bool(result)


def pods(result: Any) -> list[Pod] | None:
    found = None if result is None else list(result)
    if not all(isinstance(each, Pod) for each in found or ()):
        raise BadResult(f"returned {result!r:.60}, not pods")
    return found


def outlook(result: object) -> Outlook | None:
    if result is None:
        return None
    if not isinstance(result, Outlook):
        raise BadResult(f"returned {result!r:.60}, not an Outlook or None")
    ends = {uid: float(time) for uid, time in result.ends.items()}
    return Outlook(ends, pods(result.evictable) or ())


def numbers(result: Any) -> tuple[float, ...]:
    if not (isinstance(result, tuple) and all(isinstance(each, int | float) for each in result)):
        raise BadResult(f"returned {result!r:.60}, not a tuple of numbers")
    return result


def text(result: object) -> str:
    if not isinstance(result, str | None):
        raise BadResult(f"returned {result!r:.60}, not a string")
    return result or ""


def ignored(_result: object) -> None:
    return None
