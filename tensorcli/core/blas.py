"""BLAS would start threads of its own under each of ours, and how it rounds would depend on their number."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The setting belongs to the process, so the first thread in makes it and the last one out takes it back."""

    lock, users = threading.Lock(), 0
    made: Any = None


@contextmanager
def one_thread() -> Iterator[None]:
    with _Limit.lock:
        _Limit.made = _Limit.made if _Limit.users else _controller().limit(limits=1)
        _Limit.users += 1
    try:
        yield
    finally:
        with _Limit.lock:
            _Limit.users -= 1
            if not _Limit.users:
                _Limit.made.restore_original_limits()
