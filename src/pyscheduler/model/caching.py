"""Caches whose keys come from users' objects, which may be huge and may never come again."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import ref

F = TypeVar("F", bound=Callable[..., Any])

_caches: set[ref[Any]] = set()


def brief_cache(maxsize: int) -> Callable[[F], F]:
    """As `functools.lru_cache`, but emptied each minute, so that memory comes back."""

    def decorate(function: F) -> F:
        cached = lru_cache(maxsize)(function)
        _caches.add(ref(cached, _caches.discard))
        return cast(F, cached)

    return decorate


def empty_brief_caches() -> None:
    for reference in _caches.copy():  # a reload imports plugins on another thread
        if cached := reference():
            cached.cache_clear()
