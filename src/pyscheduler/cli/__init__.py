"""The `pyscheduler` command. Nothing slow may be imported before the signals are handled."""

import os
import signal
import sys

_COMMANDS = (
    *("run", "controller", "explain", "queues"),
    *("simulate", "replay", "defragment", "snapshot", "validate", "plugins"),
)


def main(prog_name: str = "pyscheduler") -> None:
    _handle_signals_during_start_up()
    from pyscheduler.cli.dispatch import dispatch

    dispatch(prog_name, _COMMANDS)


def kubectl_plugin() -> None:
    main("kubectl pyscheduler")


def _handle_signals_during_start_up() -> None:
    """The kernel drops a signal for which a container's first process has no handler.

    Until a command listens for its `StopRequest` it holds nothing, so it can simply end.
    """
    if sys.argv[1:2] in (["run"], ["controller"]):
        for number in (signal.SIGTERM, signal.SIGINT):
            # Not by an exception, which the code that it interrupts might swallow.
            signal.signal(number, lambda *_: os._exit(0))
    if sys.argv[1:2] == ["run"]:
        signal.signal(signal.SIGHUP, lambda *_: None)  # it is about to read its files anyway
    if sys.platform == "linux":
        # The image blocks them, so that one that comes while Python itself starts is kept.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, signal.SIGINT])
