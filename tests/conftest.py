"""How `make test` shares the files among its workers."""

import gc

import pytest
from xdist.scheduler import LoadFileScheduling


class _FromBothEnds(LoadFileScheduling):
    """The live tests, which come first, mostly wait, and the unit tests only compute.

    One worker starts from the end, so that it computes while the others wait.
    """

    def _split_scope(self, nodeid):
        # As if it were one file, or each worker would install a cluster of its own.
        return "e2e" if nodeid.startswith("e2e/") else super()._split_scope(nodeid)

    def _assign_work_unit(self, node):
        if node is self.nodes[-1] and len(self.nodes) > 1:
            self.workqueue.move_to_end(next(reversed(self.workqueue)), last=False)
        super()._assign_work_unit(node)


def pytest_xdist_make_scheduler(config, log):
    return _FromBothEnds(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests stay to the end, so the garbage collector need never walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()
