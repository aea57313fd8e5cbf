"""Saying what is wrong with a plugin, and where."""

import inspect
import traceback
from collections.abc import Container

from pyscheduler.config.errors import Location

Problem = tuple[Location, str]


class PluginLoadError(Exception):
    """Its text has one `file:line: message` for each problem, and is safe to print."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = (location.describe(message) for location, message in self.problems)
        return "\n".join(dict.fromkeys(lines))


def locate(owner: type, member: object = None) -> Location:
    """Where a member is defined if it is a function or a class, and otherwise its owner."""
    function = inspect.unwrap(member) if callable(member) else None
    if inspect.isfunction(function):
        return Location(function.__code__.co_filename, function.__code__.co_firstlineno)
    for candidate in (member, owner):
        if isinstance(candidate, type) and candidate.__module__ == owner.__module__:
            try:
                return Location(inspect.getfile(candidate), inspect.getsourcelines(candidate)[1])
            except (OSError, TypeError, SyntaxError):
                continue  # made by a call, or there is no source
    return Location(getattr(inspect.getmodule(owner), "__file__", None) or owner.__module__)


def import_problem(error: BaseException, files: Container[str], fallback: str) -> Problem:
    """Blames the innermost line that is in one of `files`."""
    if isinstance(error, SyntaxError) and error.filename and error.filename in files:
        return Location(error.filename, error.lineno or 0), f"{type(error).__name__}: {error.msg}"
    location = Location(fallback)
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename in files:
            location = Location(frame.f_code.co_filename, line)
    if isinstance(error, SystemExit):
        return location, 'exits when it is imported; put that under `if __name__ == "__main__":`'
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ModuleNotFoundError):
        message += "; install it beside pyscheduler, or put it in the plugin folder"
    return location, message
