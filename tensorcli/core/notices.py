"""Warnings from within a program, which knows nothing of who runs it."""

import os
import warnings
from collections.abc import Callable
from contextvars import ContextVar


def as_python_warning(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)) + os.sep,))


listener: ContextVar[Callable[[str], None]] = ContextVar("listener", default=as_python_warning)


def warn(message: str) -> None:
    listener.get()(message)
