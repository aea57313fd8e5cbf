"""The framework runtime and the scheduling cycle. It does no I/O of its own."""

from pyscheduler.engine.actions.diagnose import Diagnosis, Membership, Result, Suppositions
from pyscheduler.engine.actions.hold import KEPT
from pyscheduler.engine.actions.move_trial import MoveTrial
from pyscheduler.engine.actions.objections import Objection
from pyscheduler.engine.errors import PluginError, PluginSetupError
from pyscheduler.engine.loop.scheduler import Scheduler
from pyscheduler.engine.profile.algorithm import Decision
from pyscheduler.engine.profile.scoring import ScoreTable
from pyscheduler.engine.state.backend import Backend

__all__ = [
    "KEPT",
    "Backend",
    "Decision",
    "Diagnosis",
    "Membership",
    "MoveTrial",
    "Objection",
    "PluginError",
    "PluginSetupError",
    "Result",
    "Scheduler",
    "ScoreTable",
    "Suppositions",
]
