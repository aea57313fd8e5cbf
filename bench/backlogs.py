"""Keeps the etcd snapshot of each workload, so that its objects are created only once."""

import contextlib
import gc
import hashlib
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import click
import msgspec

from bench.measure import create_backlog
from bench.workloads import Workload
from pyscheduler.testing.processes import ProcessGroup


@dataclass(frozen=True)
class Backlogs:
    directory: Path | None
    """With None, a snapshot lasts only as long as it is in use."""
    seed: int
    scale: float

    def build(self, recipe: Callable[[Random, float], Workload]) -> Workload:
        # Collecting among 150,000 manifests is slow, and must never delay a run's clock.
        gc.disable()
        try:
            return recipe(Random(self.seed), self.scale)
        finally:
            gc.freeze()
            gc.enable()

    def key(self, name: str, workload: Workload) -> str:
        objects = {key: value for key, value in vars(workload).items() if value}
        digest = hashlib.sha256(msgspec.json.encode(objects, order="deterministic")).hexdigest()
        return f"{name}-seed{self.seed}-x{self.scale:g}-{digest[:12]}"

    @contextlib.contextmanager
    def snapshot(self, name: str, workload: Workload) -> Iterator[Path]:
        with contextlib.ExitStack() as cleanup:
            directory = self.directory
            if directory is None:
                directory = cleanup.enter_context(contextlib.closing(ProcessGroup())).directory
            snapshot = directory / self.key(name, workload)
            if not snapshot.exists():
                click.echo(f"{name}: creating the backlog", err=True)
                started = time.monotonic()
                # It gets its name last, so that an interrupted copy is never reused.
                with tempfile.TemporaryDirectory(".partial", dir=directory) as partial:
                    create_backlog(workload, Path(partial, "etcd"))
                    Path(partial, "etcd").rename(snapshot)
                click.echo(f"{name}: created in {time.monotonic() - started:.0f} s", err=True)
            yield snapshot
