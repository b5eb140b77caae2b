"""The CF conventions: the attributes that say which cells are missing, and how numbers are packed."""

from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from math import ceil, floor, isfinite, prod
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.coding import Coded, Marks
from tensorcli.core.dtypes import FLOAT32, FLOAT64, DType
from tensorcli.core.errors import Error
from tensorcli.core.passes import Pass
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Tensor, chunkwise
from tensorcli.core.workspace import Workspace
from tensorcli.formats.adapters import Converted

FILLS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset")
ENCODING = (*FILLS, "valid_range", "valid_min", "valid_max", *PACKING, "_Unsigned")

# What a netCDF cell holds if it was never written.
DEFAULT_FILLS = {
    **{"i1": -127, "i2": -32767, "i4": -2147483647, "i8": -9223372036854775806},
    **{"u1": 255, "u2": 65535, "u4": 4294967295, "u8": 18446744073709551614},
    **{"f4": 9.969209968386869e36, "f8": 9.969209968386869e36},
}


def decoded(stored: Tensor, attributes: Mapping[str, Any], workspace: Workspace, is_netcdf: bool) -> Tensor:
    """Unsigned, masked, scaled and offset, in that order."""
    own = stored.dtype
    if own.kind not in "iufc":
        return stored
    if own.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true":
        unsigned = np.dtype(f"u{own.itemsize}")
        stored = Converted(stored, unsigned, partial(_reinterpreted, unsigned))
    given = {name: _numbers(name, attributes[name]) for name in ENCODING[:-1] if name in attributes}
    given = {name: numbers for name, numbers in given.items() if numbers.size}
    scale, offset = (_exactly(1, name, given[name])[0] if name in given else None for name in PACKING)
    if own.kind in "iu" and own.itemsize == 8 and scale in (None, 1) and offset in (None, 0):
        scale = offset = None  # they change nothing, and floats would round
    factors = [factor for factor in (scale, offset) if factor is not None]

    fills = [
        fill for name in FILLS for number in given.get(name, ()) for fill in _fills(name, number, own, stored.dtype)
    ]
    least, greatest = _valid_range(given, own, stored.dtype, scale, offset)
    declares = bool(Marks(tuple(fills), least, greatest))
    # Bytes have too few values to give one up unasked.
    if is_netcdf and "_FillValue" not in given and own.itemsize > 1 and own == stored.dtype:
        fills += [own.type(DEFAULT_FILLS[own.str[1:]])] if own.str[1:] in DEFAULT_FILLS else []
    marks = Marks(tuple(dict.fromkeys(fills)), least, greatest)
    if factors:
        return Coded(stored, marks and marks.find, None, np.result_type(stored.dtype, *factors, FLOAT32), scale, offset)
    if not marks:
        return stored
    if own.kind in "iu" and (own.itemsize == 8 or not declares):
        return IfAnyMissing(stored, marks, stored, workspace)
    return Coded(stored, marks.find)


class IfAnyMissing(Coded):
    """Integers that can be missing are written as floats. These are spared that, unless one really is missing."""

    def __init__(self, stored: Tensor, marks: Marks, marked: Tensor, workspace: Workspace) -> None:
        super().__init__(stored, marks.find, marked)
        self._workspace = workspace
        self._has_missing: bool | None = None

    def ready(self) -> Tensor:
        if self._has_missing is None:
            self._has_missing = bool(self.size) and self._scan()
        return self if self._has_missing else self.stored

    def _scan(self) -> bool:
        marked, grid = self.marked, chunkwise(self.marked, self._workspace.budget.block_bytes)
        scan = Pass(
            partial(_any, self.find_missing, marked), grid, len(grid), 3 * prod(grid.block) * self.dtype.itemsize
        )
        with closing(self._workspace.run(scan)) as found:
            return any(found)


def _any(find: Any, marked: Tensor, region: Region) -> bool:
    return bool(find(np, marked.read(region)).any())


def _reinterpreted(dtype: DType, block: Array) -> Array:
    return block.view(dtype)


def _unusable(name: str, shown: Any, why: str) -> Error:
    return Error(f"its {name} attribute, {str(shown)[:60]}, {why}; --raw gives the values as they are stored")


def _numbers(name: str, value: Any) -> Array:
    numbers = np.asarray([] if value is None else value).reshape(-1)
    if numbers.dtype.kind in "iufc":
        return numbers
    words = (item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in numbers.tolist())
    text = " ".join(words)
    with suppress(ValueError):
        return np.array([int(word) if word.lstrip("-").isdigit() else float(word) for word in text.split()])
    raise _unusable(name, repr(text), "is not a number")


def _exactly(count: int, name: str, numbers: Array) -> Array:
    if numbers.size != count or numbers.dtype.kind == "c" or (name in PACKING and not np.isfinite(numbers).all()):
        raise _unusable(name, numbers.tolist(), f"must be {'one finite number' if count == 1 else 'two numbers'}")
    return numbers


def _spellings(number: Any, dtype: DType) -> list[Any]:
    """A number as floats of a type. Of a narrower float, both its exact value and the decimal that it was typed as."""
    is_narrower = number.dtype.kind == "f" and number.itemsize < dtype.itemsize
    return [number.astype(dtype), *([np.float64(str(number)).astype(dtype)] if is_narrower else [])]


def _fills(name: str, number: Any, own: DType, read_as: DType) -> list[Any]:
    if number.dtype.kind != "c" or own.kind == "c":
        if own.kind in "fc" and np.isfinite(number.astype(own)) == np.isfinite(number):
            return _spellings(number, own)
        for dtype in (read_as, own) if own.kind in "iu" else ():
            if isfinite(number) and number == int(number) and _holds(dtype, int(number)):
                return [dtype.type(int(number)).view(read_as)]
    raise _unusable(name, number, f"is not a value of {own}")


def _holds(dtype: DType, *numbers: float) -> bool:
    least, greatest = dtypes.limits(dtype)
    return all(least <= number <= greatest for number in numbers)


def _valid_range(given: Mapping[str, Array], own: DType, read_as: DType, scale: Any, offset: Any) -> tuple[Any, Any]:
    """The least and the greatest stored number that is valid, where some are not."""
    names = [
        name for name in (["valid_range"] if "valid_range" in given else ["valid_min", "valid_max"]) if name in given
    ]
    if not names:
        return None, None
    found = [number for name in names for number in _exactly(1 + (name == "valid_range"), name, given[name])]
    refusal = partial(_unusable, names[0], [number.item() for number in found])
    if own.kind == "c":
        raise refusal("cannot apply to complex numbers")
    if own != read_as:  # the limits may be written in the variable's signed type too
        found = [number.view(read_as) if number.dtype.name == own.name else number for number in found]
    low = found[0] if names[0] != "valid_max" and not np.isnan(found[0]) else np.float64(-np.inf)
    high = found[-1] if names[-1] != "valid_min" and not np.isnan(found[-1]) else np.float64(np.inf)
    if low > high:
        raise refusal("leaves no value valid")
    if own.kind == "f":
        least, greatest = min(_spellings(low, own)), max(_spellings(high, own))
        return least if least > -np.inf else None, greatest if greatest < np.inf else None
    limits = [low.item(), high.item()]
    if found[0].dtype.kind == "f" and (scale not in (None, 1) or offset not in (None, 0)):
        limits = _in_stored_units(limits, read_as, scale, offset) or []
        if not limits:
            raise refusal("may be in packed units or in unpacked ones")
    (start, stop), (least, greatest) = limits, dtypes.limits(read_as)
    if start > greatest or stop < least or (read_as.kind == "i" and start >= 0 and greatest < stop <= 2 * greatest + 1):
        raise refusal(f"does not fit {read_as}")  # the last is how some files say that their integers are unsigned
    return read_as.type(ceil(start)) if start > least else None, read_as.type(floor(stop)) if stop < greatest else None


def _in_stored_units(limits: list[float], dtype: DType, scale: Any, offset: Any) -> list[float] | None:
    """CF asks for packed limits, but floats beside packed integers are often unpacked. None if both are likely."""
    packed = (np.array(limits, FLOAT64) - float(offset or 0)) / float(1 if scale is None else scale)
    converted = sorted(np.rint(packed).tolist())  # what each limit itself would be stored as
    finite = [limit for limit in limits if isfinite(limit)]
    if any(limit % 1 for limit in finite) or not _holds(dtype, *finite):
        return converted
    return limits if converted == limits or not _holds(dtype, *filter(isfinite, converted)) else None
