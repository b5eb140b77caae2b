"""Where a block is computed. Blocks are read and written on the host, whatever the device."""

from collections.abc import Callable, Sequence

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import DType


class Device:
    """The CPU, which can do everything and needs no transfers."""

    name = "cpu"
    xp: Namespace = np
    # The widest array of a block. Larger ones leave the cache; with smaller ones, threads queue for the GIL.
    block_bytes = 4 << 20

    def __reduce__(self) -> str | tuple[type, tuple[()]]:
        """Another process has devices of its own, and knows its `CPU` by identity."""
        return "CPU" if self is CPU else (type(self), ())

    def offers(self, function: str, types: Sequence[DType]) -> bool:
        """Whether a step gives NumPy's answer here. A pass with one that does not is left to the CPU."""
        return True

    def upload(self, block: Array) -> Array:
        return block

    def compute[Result](self, work: Callable[[Device], Result], kind: object) -> Result:
        """Call `work` with the device to use, and bring the arrays in its result to the host.

        Calls of one `kind` run the same kernels.
        """
        return work(self)


CPU = Device()
