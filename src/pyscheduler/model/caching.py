"""Caches whose keys come from users' objects, which may be huge and may never come again."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import WeakSet

F = TypeVar("F", bound=Callable[..., Any])

_caches: WeakSet[Any] = WeakSet()


def brief_cache(maxsize: int) -> Callable[[F], F]:
    """As `functools.lru_cache`, but emptied each minute, so that memory comes back."""

    def decorate(function: F) -> F:
        cached = lru_cache(maxsize)(function)
        _caches.add(cached)
        return cast(F, cached)

    return decorate


def empty_brief_caches() -> None:
    for cached in _caches:
        cached.cache_clear()
