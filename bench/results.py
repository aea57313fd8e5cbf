"""The results file: by section and name, the latest result and how it was obtained."""

import json
import os
import platform
import re
from pathlib import Path

import click

SECTIONS = ("workloads", "steady", "parked", "memory", "cold-start")


def load(path: Path) -> dict:
    try:
        results = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise click.ClickException(f"cannot read {path}: {error}") from None
    if not isinstance(results, dict) or not results.keys() <= set(SECTIONS):
        raise click.ClickException(f"{path} is not a results file of this benchmark")
    return results


def merge(path: Path, section: str, name: str, result: dict) -> None:
    """A result replaces its namesake whole, as a ratio holds only within one invocation."""
    results = load(path) if path.exists() else {}
    results.setdefault(section, {})[name] = result
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(results, indent=2) + "\n")
    partial.replace(path)


def machine() -> dict:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": models[0] if models else platform.machine(),
        "cpus": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "python": platform.python_version(),
    }
