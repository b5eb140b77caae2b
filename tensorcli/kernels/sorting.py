"""Stable sorts of lanes, their inverse, and running totals."""

from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.core.tensor import Array, Namespace
from tensorcli.kernels.keys import floats_from_keys, order_keys, signed
from tensorcli.kernels.nonzero import flat_positions, picked

# NumPy pays about 15 ns for each lane that it sorts.
SHORT_LANE = 4

# Lane kernels take C-contiguous 2-D blocks, one lane to a row, and return a tuple of the same.


def sort(xp: Namespace, lanes: Array, *, descending: bool, length: int, indices: bool) -> tuple[Array, ...]:
    """The first `length` values of each lane in stable order, NaN last, and their indices if asked for."""
    if lanes.dtype.kind == "c":
        order = _complex_order(xp, lanes, descending)[:, :length]
    elif length * 16 <= lanes.shape[1] >= 128:
        order = _order_of_least(xp, order_keys(xp, lanes, descending), length)
    elif indices or (dtypes.is_ml(lanes.dtype) and lanes.itemsize == 1):
        order = stable_order(xp, order_keys(xp, lanes, descending))[:, :length]
    else:
        return (_sorted_values(xp, lanes, descending)[:, :length],)
    values = gather(xp, lanes, order)
    return (values, order) if indices else (values,)


def gather(xp: Namespace, lanes: Array, order: Array) -> Array:
    """`take_along_axis` on rows, for indices known to be in range."""
    return picked(xp, lanes, _flat(xp, order, lanes.shape[1]))


def _flat(xp: Namespace, order: Array, length: int) -> Array:
    """Indices within rows of `length`, as positions in all the rows."""
    if len(order) == 1:
        return order
    starts = xp.arange(0, len(order) * length, length)[:, None]
    if order.shape[1] > SHORT_LANE:
        return order + starts
    return xp.concatenate([order[:, at : at + 1] + starts for at in range(order.shape[1])] or [order], axis=1)


def _sort_rows(xp: Namespace, rows: Array) -> None:
    """Sort integers in place. Short rows go through a network of exchanges between whole columns."""
    if (length := rows.shape[1]) > SHORT_LANE:
        rows.sort()
        return
    for left in (left for turn in range(length) for left in range(turn % 2, length - 1, 2)):
        least = xp.minimum(rows[:, left], rows[:, left + 1])
        rows[:, left + 1] = xp.maximum(rows[:, left], rows[:, left + 1])
        rows[:, left] = least


def stable_order(xp: Namespace, keys: Array) -> Array:
    """A stable argsort of rows from the plain, vectorised sort: each position rides in its key's low bits."""
    if _is_sorted(keys):
        return xp.broadcast_to(xp.arange(keys.shape[1]), keys.shape).copy()
    position_bits = (keys.shape[1] - 1).bit_length()
    dropped_bits = 0
    if keys.itemsize == 8:
        least = keys.min()
        dropped_bits = max(0, (int(keys.max()) - int(least)).bit_length() + position_bits - 64)
        keys = (keys - least).view(xp.uint64)
        packed = (keys >> dropped_bits) << position_bits
    else:
        packed = keys.astype(xp.int32 if 8 * keys.itemsize + position_bits <= 32 else xp.int64)
        packed <<= position_bits
    if keys.shape[1] > SHORT_LANE:
        packed |= xp.arange(keys.shape[1], dtype=packed.dtype)
    else:
        for position in range(1, keys.shape[1]):
            packed[:, position] |= position
    _sort_rows(xp, packed)
    tied = (packed[:, 1:] ^ packed[:, :-1]) < (1 << position_bits) if dropped_bits else None
    packed &= (1 << position_bits) - 1
    order = packed.view(xp.int64) if packed.itemsize == 8 else packed.astype(xp.int64)
    if tied is not None and tied.any():
        _settle_ties(xp, keys, order, tied, dropped_bits)
    return order


def _is_sorted(keys: Array) -> bool:
    """A corner of the block usually settles it."""
    return keys.shape[1] > 64 and all((part[:, 1:] >= part[:, :-1]).all() for part in (keys[:1, :64], keys))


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


def _sorted_values(xp: Namespace, lanes: Array, descending: bool) -> Array:
    if dtypes.is_integer(lanes.dtype):
        wide = lanes.astype(xp.int16) if lanes.itemsize == 1 else lanes.copy()  # bytes have no vectorised sort
        _sort_rows(xp, wide)
        return (wide[:, ::-1] if descending else wide).astype(lanes.dtype, copy=False)
    integer, negative_zero, nan_key = signed(lanes.itemsize)
    if lanes.itemsize == 2 or lanes.shape[1] <= SHORT_LANE:
        keys = order_keys(xp, lanes, descending)
        _sort_rows(xp, keys)
        values = floats_from_keys(xp, keys, lanes.dtype, descending)
    else:
        values = -lanes if descending else lanes.copy()
        values.sort()
        if descending:
            xp.negative(values, out=values)
    # Sorting forgets which zero and which NaN stood where. Each lane has as many as before, so copy them back.
    bits, sorted_bits = lanes.view(integer), values.view(integer)
    if bits.min() == negative_zero:
        sorted_bits[(sorted_bits & nan_key) == 0] = bits[(bits & nan_key) == 0]
    if xp.isnan(values[:, -1]).any():
        sorted_bits[xp.isnan(values)] = bits.reshape(-1).take(flat_positions(xp, xp.isnan(lanes)))
    return values


def check_range(least: int, greatest: int, length: int) -> None:
    if least < 0 or greatest >= length:
        fix = "; after a sort with --top or --bottom, give the old length with --size" if least >= 0 else ""
        raise Error(f"index {least if least < 0 else greatest} is out of range for a lane of {length}{fix}")


def check_distinct(ordered: Array) -> None:
    repeats = ordered[..., 1:][ordered[..., 1:] == ordered[..., :-1]]
    if repeats.size:
        raise Error(f"index {int(repeats[0])} repeats in a lane, so the indices do not come from a sort")


def unsort(xp: Namespace, values: Array, indices: Array, *, length: int) -> tuple[Array]:
    """Put each value at its index, in lanes of zeros."""
    lanes = xp.zeros((len(values), length), values.dtype)
    if values.size:
        check_range(int(indices.min()), int(indices.max()), length)
        places = _flat(xp, indices, length).reshape(-1)
        taken = xp.zeros(lanes.size, bool)
        taken[places] = True
        if xp.count_nonzero(taken) < places.size:
            check_distinct(xp.sort(indices))
        lanes.reshape(-1)[places] = values.reshape(-1)
    return (lanes,)


def take(xp: Namespace, lanes: Array, indices: Array, *, length: int) -> tuple[Array]:
    """`take_along_axis`. Indices out of range are reported separately."""
    return (gather(xp, lanes, indices),)


def accumulate(xp: Namespace, lanes: Array, *, name: str, dtype: DType, length: int) -> tuple[Array]:
    return (getattr(xp, name).accumulate(lanes, axis=1, dtype=dtype),)
