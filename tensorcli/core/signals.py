"""A signal that ends a command first unwinds it, so that it cleans up."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signalled(BaseException):
    """Its argument is the signal's number."""


class _State:
    received = 0  # the first signal
    raised = False  # later signals must not cut the clean-up short
    holds = 0


def was_received() -> bool:
    return bool(_State.received)


def raise_if_received() -> None:
    if _State.received:
        _State.raised = True
        raise Signalled(_State.received)


def _raise_when_due() -> None:
    if not _State.holds and not _State.raised:
        raise_if_received()


def _handle(number: int, frame: FrameType | None) -> None:
    _State.received = _State.received or number
    _raise_when_due()


@contextmanager
def unwinding() -> Iterator[None]:
    """Ends in `Signalled` if a signal came, even where a library swallowed that or made another error of it."""

    def unraisable(failure: sys.UnraisableHookArgs) -> None:
        if failure.exc_type is not Signalled:
            usual_hook(failure)
            return
        # It came during a finalizer, which cannot raise. Send it again when that is over.
        retries.append(threading.Timer(0.01, signal.pthread_kill, (threading.get_ident(), _State.received)))
        retries[-1].start()
        _State.raised = False

    retries: list[threading.Timer] = []
    usual_hook, sys.unraisablehook = sys.unraisablehook, unraisable
    heeded = [number for number in ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    usual_handlers = {number: signal.signal(number, _handle) for number in heeded}
    try:
        yield
    finally:
        _State.raised = True
        for retry in retries:
            retry.join()
        for number, handler in usual_handlers.items():
            signal.signal(number, handler)
        sys.unraisablehook = usual_hook
        received, _State.received, _State.raised = _State.received, 0, False
        if received:
            raise Signalled(received)


@contextmanager
def held() -> Iterator[None]:
    """Put signals off until a step is whole. A signal mask would not do: any other thread would take them."""
    _State.holds += 1
    try:
        yield
    finally:
        _State.holds -= 1
        _raise_when_due()
