"""Stable sorts of lanes, their inverse, and running totals."""

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.layout import FEW_COLUMNS, row_major
from tensorcli.core.tensor import Array, Namespace
from tensorcli.kernels.keys import from_keys, is_nan, order_keys, signed
from tensorcli.kernels.nonzero import count_true, flat_positions, picked

# From this length on, NumPy's radix sort of 8 or 16 bits beats its vectorised sort of 32.
RADIX_LANE = 512

# Lane kernels take 2-D blocks, one lane to a row, and return a tuple of the same.
# The blocks are row-major, or column-major if they have few columns.


def sort(
    xp: Namespace, lanes: Array, *, descending: bool, length: int, indices: bool, values: bool = True
) -> tuple[Array, ...]:
    """The first `length` of each lane in stable order, NaN last: their values, their indices, or both."""
    width, in_order, order = lanes.shape[1], None, None
    if lanes.dtype.kind == "c":
        order = _complex_order(xp, lanes, descending)[:, :length]
    elif 0 < width <= FEW_COLUMNS:
        positions = xp.broadcast_to(xp.arange(width).astype(xp.uint8), lanes.shape)
        moved = _exchanged(xp, order_keys(xp, lanes, descending), [lanes] * values + [positions] * indices, length)
        in_order = moved[0] if values else None
        order = moved[-1].astype(xp.int64) if indices else None
    elif lanes.size > 256 and is_sorted(xp, lanes, descending):
        in_order = lanes[:, :length]
        order = xp.broadcast_to(xp.arange(length), in_order.shape) if indices else None
    elif lanes.dtype == bool and not (indices and length * 16 <= width >= 128):
        in_order = _sorted_truths(xp, lanes, descending, length) if values else None
        order = _order_of_truths(xp, lanes, descending)[:, :length] if indices else None
    elif length * 16 <= width >= 128:
        order = _order_of_least(xp, order_keys(xp, lanes, descending), length)
    elif indices or (dtypes.is_ml(lanes.dtype) and lanes.itemsize == 1):
        order = stable_order(xp, order_keys(xp, lanes, descending))[:, :length]
    else:
        in_order = _sorted_values(xp, lanes, descending, length)
    if values and in_order is None:
        in_order = gather(xp, lanes, order)
    return (in_order,) * values + (order,) * indices


def gather(xp: Namespace, lanes: Array, order: Array) -> Array:
    """`take_along_axis` on rows, for indices known to be in range."""
    return picked(xp, lanes, _flat(xp, order, lanes.shape[1]))


def _flat(xp: Namespace, order: Array, length: int) -> Array:
    """Indices within rows of `length`, as positions in all the rows."""
    return order if len(order) == 1 else order + xp.arange(0, len(order) * length, length)[:, None]


def _exchanged(xp: Namespace, keys: Array, blocks: list[Array], length: int) -> list[Array]:
    """Blocks of few columns in the stable order of `keys`, by exchanges between whole columns."""
    width = keys.shape[1]
    tables = [list(block.view(signed(block.itemsize)[0]).T) for block in (keys, *blocks)]
    for left in (left for turn in range(width) for left in range(turn % 2, width - 1, 2)):
        falls = (tables[0][left + 1] < tables[0][left]).view(xp.int8)
        for columns in tables[1:] if width == 2 else tables:  # after a lone exchange, the keys are not used again
            change = (columns[left] ^ columns[left + 1]) * falls
            columns[left : left + 2] = columns[left] ^ change, columns[left + 1] ^ change
    return [
        xp.concatenate([column[None] for column in columns])[:length].T.view(block.dtype)
        for columns, block in zip(tables[1:], blocks, strict=True)
    ]


def is_sorted(xp: Namespace, lanes: Array, descending: bool) -> bool:
    """A sample usually settles it, and the values themselves do unless they hold NaN."""

    def in_order(rows: Array, falling: bool = False) -> bool:
        flat, width = rows.reshape(-1), rows.shape[1]  # one long loop is faster than one for each row
        follows = flat[1:] <= flat[:-1] if falling else flat[1:] >= flat[:-1]
        follows[width - 1 :: width] = True
        return bool(follows.all())

    if not in_order(order_keys(xp, lanes[:4, :: lanes.shape[1] // 64 + 1], descending)):
        return False
    if not dtypes.is_narrow(lanes.dtype) and in_order(lanes, descending):
        return True
    return not dtypes.is_integer(lanes.dtype) and in_order(order_keys(xp, lanes, descending))


def _suits_radix(xp: Namespace, keys: Array) -> bool:
    return xp is np and keys.itemsize <= 2 and keys.shape[1] >= RADIX_LANE


def _sorted_integers(xp: Namespace, rows: Array, descending: bool = False) -> Array:
    if _suits_radix(xp, rows):
        return np.sort(rows, stable=True, descending=descending)
    wide = rows.astype(xp.int32) if rows.itemsize < 4 else rows  # few processors sort narrower vectors
    return xp.sort(wide, descending=descending).astype(rows.dtype, copy=False)


def _sorted_truths(xp: Namespace, lanes: Array, descending: bool, length: int) -> Array:
    trues = count_true(xp, lanes[..., None])
    ranks = xp.arange(length, dtype=trues.dtype)
    return ranks < trues if descending else ranks >= lanes.shape[1] - trues


def _order_of_truths(xp: Namespace, lanes: Array, descending: bool) -> Array:
    """A row beside its negation has one true for each element, and those come in the stable order."""
    rows, width = lanes.shape
    halves = (lanes, ~lanes) if descending else (~lanes, lanes)
    order = xp.flatnonzero(xp.concatenate(halves, axis=1)).reshape(rows, width)
    order -= order // width * width
    return order


def stable_order(xp: Namespace, keys: Array) -> Array:
    """A stable argsort of rows from the plain, vectorised sort: each position rides in its key's low bits."""
    if _suits_radix(xp, keys):
        return keys.argsort(kind="stable")
    position_bits = (keys.shape[1] - 1).bit_length()
    dropped_bits = 0
    if keys.itemsize == 8:
        least, greatest = xp.minmax(keys)
        dropped_bits = max(0, (int(greatest) - int(least)).bit_length() + position_bits - 64)
        keys = row_major(xp, keys - least).view(xp.uint64)
        packed = (keys >> dropped_bits) << position_bits
    else:
        packed = keys.astype(xp.int32 if 8 * keys.itemsize + position_bits <= 32 else xp.int64, order="C")
        packed <<= position_bits
    packed |= xp.arange(keys.shape[1], dtype=packed.dtype)
    packed.sort()
    tied = (packed[:, 1:] ^ packed[:, :-1]) < (1 << position_bits) if dropped_bits else None
    packed &= (1 << position_bits) - 1
    order = packed.view(xp.int64) if packed.itemsize == 8 else packed.astype(xp.int64)
    if tied is not None and tied.any():
        _settle_ties(xp, keys, order, tied, dropped_bits)
    return order


def _settle_ties(xp: Namespace, keys: Array, order: Array, tied: Array, dropped_bits: int) -> None:
    """Reorder each group of neighbours whose key prefixes tie, by the bits that did not fit."""
    follows = xp.zeros(order.shape, bool)
    follows[:, 1:] = tied
    grouped = follows.copy()
    grouped[:, :-1] |= tied
    places = flat_positions(xp, grouped)
    members = order.reshape(-1).take(places)
    lane_starts = places // order.shape[1] * order.shape[1]
    rest = (keys.reshape(-1).take(lane_starts + members) & ((1 << dropped_bits) - 1)).view(xp.int64)
    follows = follows.reshape(-1).take(places)
    if ((rest[1:] < rest[:-1]) & follows[1:]).any():
        rest |= xp.cumsum(~follows) << dropped_bits
        order.reshape(-1)[places] = members.take(stable_order(xp, rest[None])[0])


def _order_of_least(xp: Namespace, keys: Array, count: int) -> Array:
    """The positions of each row's `count` least keys. The minima of groups bound them, leaving few to sort."""
    rows, length = keys.shape
    groups = max(4 * count, min(length // 8, 128 if length < 16384 else 1024))
    minima = keys[:, : length // groups * groups].reshape(rows, -1, groups).min(axis=1)
    minima.sort()
    places = flat_positions(xp, keys <= minima[:, count - 1 : count])
    starts = xp.arange(rows + 1) * length
    firsts = xp.searchsorted(places, starts)
    width = int((firsts[1:] - firsts[:-1]).max())
    if width > length // 4:
        return stable_order(xp, keys)[:, :count]
    # Short rows are padded with what follows them, under a key that cannot win.
    slots = firsts[:-1, None] + xp.arange(width)
    candidates = picked(xp, places, slots)
    padded = xp.where(slots < firsts[1:, None], keys.reshape(-1).take(candidates), signed(keys.itemsize)[2])
    return gather(xp, candidates, stable_order(xp, padded)[:, :count]) - starts[:-1, None]


def _complex_order(xp: Namespace, lanes: Array, descending: bool) -> Array:
    lanes = xp.where(xp.isnan(lanes), complex(xp.nan, xp.nan), lanes)
    by_imaginary = stable_order(xp, order_keys(xp, lanes.imag, descending))
    return gather(xp, by_imaginary, stable_order(xp, gather(xp, order_keys(xp, lanes.real, descending), by_imaginary)))


def _sorted_values(xp: Namespace, lanes: Array, descending: bool, length: int) -> Array:
    if dtypes.is_integer(lanes.dtype):
        return _sorted_integers(xp, lanes, descending)[:, :length]
    if lanes.itemsize == 2:
        keys = _sorted_integers(xp, order_keys(xp, lanes, descending))
        values = from_keys(xp, row_major(xp, keys[:, :length]), dtype=lanes.dtype, descending=descending)
    else:
        values = row_major(xp, xp.sort(lanes, descending=descending)[:, :length])
    # Sorting forgets which zero and which NaN stood where, so they are copied back in order.
    integer, negative_zero, magnitude = signed(lanes.itemsize)
    bits, sorted_bits = lanes.view(integer), values.view(integer)
    if bits.min() == negative_zero and (zeros := (sorted_bits & magnitude) == 0).any():
        _copy_in_order(xp, bits, (bits & magnitude) == 0, sorted_bits, zeros)
    if is_nan(xp, values[:, -1:]).any():
        _copy_in_order(xp, bits, is_nan(xp, lanes), sorted_bits, is_nan(xp, values))
    return values


def _copy_in_order(xp: Namespace, source: Array, offered: Array, target: Array, wanted: Array) -> None:
    """In each row, the first of the `offered` elements fill the `wanted` places."""
    if target.shape != source.shape:
        needs = count_true(xp, wanted[..., None])
        rows = flat_positions(xp, needs > 0)
        source, offered = source[rows], offered[rows]
        offered &= xp.cumsum(offered, axis=1) <= needs[rows]
    target[wanted] = picked(xp, source, flat_positions(xp, offered))


def check_range(least: int, greatest: int, length: int) -> None:
    if least < 0 or greatest >= length:
        fix = "; after a sort with --top or --bottom, give the old length with --size" if least >= 0 else ""
        raise Error(f"index {least if least < 0 else greatest} is out of range for a lane of {length}{fix}")


def check_distinct(ordered: Array) -> None:
    if (repeats := ordered[..., 1:] == ordered[..., :-1]).any():
        first = int(ordered[..., 1:][repeats][0])
        raise Error(f"index {first} repeats in a lane, so the indices do not come from a sort")


def unsort(xp: Namespace, values: Array, indices: Array, *, length: int) -> tuple[Array]:
    """Put each value at its index, in lanes of zeros."""
    if not values.size:
        return (xp.zeros((len(values), length), values.dtype),)
    least, greatest = map(int, xp.minmax(indices))
    check_range(least, greatest, length)
    if values.shape[1] == length <= FEW_COLUMNS and values.itemsize <= 8:
        keys = indices.astype(xp.int8)
        lanes, ordered = _exchanged(xp, keys, [values, keys], length)
        check_distinct(ordered)
        return (lanes,)
    lanes, taken = (xp.zeros((len(values), length), dtype) for dtype in (values.dtype, bool))
    places = row_major(xp, _flat(xp, indices, length)).reshape(-1)
    taken.reshape(-1)[places] = True
    if xp.count_nonzero(taken) < places.size:
        check_distinct(xp.sort(indices))
    lanes.reshape(-1)[places] = row_major(xp, values).reshape(-1)
    return (lanes,)


def take(xp: Namespace, lanes: Array, indices: Array, *, length: int) -> tuple[Array]:
    """`take_along_axis`. Indices out of range are reported separately."""
    return (gather(xp, lanes, indices),)


def accumulate(xp: Namespace, lanes: Array, *, name: str, dtype: DType, length: int) -> tuple[Array]:
    return (getattr(xp, name).accumulate(lanes, axis=1, dtype=dtype),)
