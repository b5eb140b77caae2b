"""Stable sorts of the lanes of a block."""

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.layout import FEW_COLUMNS, row_major
from tensorcli.kernels import network
from tensorcli.kernels.keys import from_keys, is_nan, order_keys, signed
from tensorcli.kernels.nonzero import count_true, flat_positions, gather, picked
from tensorcli.kernels.order import stable_order, suits_radix
from tensorcli.ops.sort.top import order_of_first


def sort_block(
    xp: Namespace, lanes: Array, *, descending: bool, length: int, indices: bool, values: bool = True
) -> tuple[Array, ...]:
    """The first `length` of each lane in stable order, NaN last: their values, their indices, or both."""
    width, in_order, order = lanes.shape[1], None, None
    if lanes.dtype.kind == "c":
        order = _complex_order(xp, lanes, descending)[:, :length]
    elif 0 < width <= FEW_COLUMNS:
        positions = xp.broadcast_to(xp.arange(width).astype(xp.uint8), lanes.shape)
        moved = exchanged(xp, order_keys(xp, lanes, descending), [lanes] * values + [positions] * indices, length)
        in_order = moved[0] if values else None
        order = moved[-1].astype(xp.int64) if indices else None
    elif lanes.size > 256 and is_sorted(xp, lanes, descending):
        in_order = lanes[:, :length]
        order = xp.broadcast_to(xp.arange(length), in_order.shape) if indices else None
    elif lanes.dtype == bool and not (indices and length * 16 <= width >= 128):
        in_order = _sorted_truths(xp, lanes, descending, length) if values else None
        order = _order_of_truths(xp, lanes, descending)[:, :length] if indices else None
    elif length * 16 <= width >= 128:
        order = order_of_first(xp, lanes, descending, length)
    elif indices and network.pays(xp, lanes, with_order=True):
        return tuple(it[:, :length] for it in network.sorted_rows(lanes, descending, values, order=True))
    elif indices or (dtypes.is_ml(lanes.dtype) and lanes.itemsize == 1):
        order = stable_order(xp, order_keys(xp, lanes, descending))[:, :length]
    else:
        in_order = _sorted_values(xp, lanes, descending, length)
    if values and in_order is None:
        in_order = gather(xp, lanes, order)
    return (in_order,) * values + (order,) * indices


def exchanged(xp: Namespace, keys: Array, blocks: list[Array], length: int) -> list[Array]:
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


def _sorted_integers(xp: Namespace, rows: Array, descending: bool = False) -> Array:
    if suits_radix(xp, rows):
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


def _complex_order(xp: Namespace, lanes: Array, descending: bool) -> Array:
    lanes = xp.where(xp.isnan(lanes), complex(xp.nan, xp.nan), lanes)
    by_imaginary = stable_order(xp, order_keys(xp, lanes.imag, descending))
    return gather(xp, by_imaginary, stable_order(xp, gather(xp, order_keys(xp, lanes.real, descending), by_imaginary)))


def _sorted_values(xp: Namespace, lanes: Array, descending: bool, length: int) -> Array:
    if network.pays(xp, lanes):
        values = row_major(xp, network.sorted_rows(lanes, descending)[0][:, :length])
    elif dtypes.is_integer(lanes.dtype):
        values = _sorted_integers(xp, lanes, descending)[:, :length]
    elif lanes.itemsize == 2 or xp is not np:
        keys = _sorted_integers(xp, order_keys(xp, lanes, descending))
        values = from_keys(xp, row_major(xp, keys[:, :length]), dtype=lanes.dtype, descending=descending)
    else:
        values = row_major(xp, xp.sort(lanes, descending=descending)[:, :length])
    if dtypes.is_integer(lanes.dtype):
        return values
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
