"""Matrix Market, read whole by SciPy's threaded parser."""

import io
import re
import traceback

import numpy as np

from tensorcli.core.errors import Error
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.formats import sparse_layouts
from tensorcli.formats.base import Reader


class MatrixMarketReader(Reader):
    format = "Matrix Market"

    def names(self) -> list[str]:
        return [""]

    def open(self, name: str) -> Tensor:
        from scipy.io import mminfo, mmread

        try:
            head = io.BytesIO(self.file.read(0, min(self.file.size, 1 << 20)))
            _, _, entries, _, _, symmetry = mminfo(head)
            if entries > self.file.size * (1 + (symmetry != "general")):
                raise ValueError(f"it is too short for its {entries:,} entries")
            nbytes = 24 * entries * (1 if symmetry == "general" else 3)
            self.workspace.require(nbytes, "a Matrix Market file, which is read whole,")
            self.file.handle.seek(0)
            matrix = mmread(self.file.handle, spmatrix=False)
        except (ValueError, OverflowError, RuntimeError) as error:
            # SciPy's parser seeks in the file when it is freed, and aborts the process if that is closed by then.
            traceback.clear_frames(error.__traceback__)
            raise Error(f"is not a Matrix Market file that can be read: {error}") from None
        is_dense = isinstance(matrix, np.ndarray)
        if np.isinf(matrix if is_dense else matrix.data).any() and not self._spells_infinity():
            raise Error("holds a number too large for float64")
        return InMemory(matrix) if is_dense else sparse_layouts.from_scipy_array(self.name, matrix)

    def _spells_infinity(self) -> bool:
        self.file.handle.seek(0)
        return any(re.match(rb"(?i)[^%]*inf", line) for line in self.file.handle)
