"""Handles SIGINT, SIGTERM and SIGHUP, so that partial results are saved and temporary files are deleted."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

import click


def interrupt_on_termination() -> None:
    """Have SIGTERM and SIGHUP raise `KeyboardInterrupt`, as Ctrl-C does, so that cleanup code runs."""
    for signal_number in _list_termination_signals():
        signal.signal(signal_number, signal.default_int_handler)


@contextmanager
def catch_interrupts() -> Iterator[Event]:
    """Yield an event that the first signal sets, in which case `click.Abort` is raised after the block.

    A second signal raises `KeyboardInterrupt` immediately.
    """
    interrupted = Event()

    def handle_signal(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    signal_numbers = (signal.SIGINT, *_list_termination_signals())
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield interrupted
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
    if interrupted.is_set():
        raise click.Abort


def _list_termination_signals() -> list[signal.Signals]:
    is_hangup_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # under nohup
    return [signal.SIGTERM] if is_hangup_ignored else [signal.SIGTERM, signal.SIGHUP]
