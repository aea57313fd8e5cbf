"""Reading a plugin folder's Python files, all from one version of it."""

import hashlib
import os
from collections.abc import Hashable, Sequence
from pathlib import Path

Sources = dict[str, bytes]
"""By path within the folder."""

# The kubelet writes each version of a ConfigMap to a new folder, and then points this link at it.
_CURRENT_VERSION = "..data"
_ATTEMPTS = 20


def fingerprint(directories: Sequence[Path]) -> Hashable:
    """Changes when, and only when, the files that `load_plugins` would read do. Never raises."""
    digest = hashlib.sha256()
    for directory in directories:
        try:
            digest.update(repr(read_sources(directory)).encode())
        except OSError as error:
            digest.update(ascii(error).encode())
    return digest.hexdigest()


def read_sources(directory: Path) -> Sources:
    """The folder's own files and those of its packages, without tests and hidden files."""
    for _ in range(_ATTEMPTS):
        version = _current_version(directory)
        try:
            sources = _read_package(version)
        except OSError:
            if _current_version(directory) == version:
                raise
        else:
            # A version that was replaced meanwhile may have been half deleted.
            if _current_version(directory) == version:
                return sources
    raise OSError(0, "it keeps changing", str(directory))


def _current_version(directory: Path) -> Path:
    try:
        return directory / os.readlink(directory / _CURRENT_VERSION)
    except OSError:
        return directory


def _read_package(directory: Path, ancestors: tuple[Path, ...] = ()) -> Sources:
    sources = {}
    ancestors = (*ancestors, directory.resolve())
    for name in sorted(os.listdir(directory)):
        path = directory / name
        if name.startswith(".") or _is_test(name):
            continue
        if name.endswith(".py") and (path.is_file() or not path.exists()):
            sources[name] = path.read_bytes()
        elif os.path.isfile(path / "__init__.py") and path.resolve() not in ancestors:
            inner = _read_package(path, ancestors)
            sources.update((f"{name}/{file}", source) for file, source in inner.items())
    return sources


def _is_test(name: str) -> bool:
    return name in ("conftest.py", "tests") or (name.startswith("test_") and name.endswith(".py"))
