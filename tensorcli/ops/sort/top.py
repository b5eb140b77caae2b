"""The first few of each lane's stable order. The minima of groups of keys bound them, which leaves few to sort."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.layout import row_major
from tensorcli.core.loops import Loop
from tensorcli.kernels.keys import order_keys, signed
from tensorcli.kernels.nonzero import flat_positions, gather, picked
from tensorcli.kernels.order import sorted_over, stable_order

if TYPE_CHECKING:
    from tensorcli.core.loops import Code, Number, Pointer

LANES = 16
MOST_INSERTED = 64  # the loop's time grows with the square of their number


def order_of_first(xp: Namespace, lanes: Array, descending: bool, count: int) -> Array:
    """The lanes are many times as long as `count`."""
    if xp is not np or not 0 < count <= MOST_INSERTED or not _insert_first.pays(lanes.size + len(lanes) * 250):
        return _order_of_least(xp, order_keys(xp, lanes, descending), count)
    if lanes.itemsize == 1:
        lanes, descending = order_keys(xp, lanes, descending), False
    order, groups = np.empty((len(lanes), count), np.int64), -(-2 * count // LANES) * LANES
    _insert_first(row_major(np, lanes), order, *lanes.shape, count=count, groups=groups, descending=descending)
    return order


def _order_of_least(xp: Namespace, keys: Array, count: int) -> Array:
    rows, length = keys.shape
    groups = max(4 * count, min(length // 8, 128 if length < 16384 else 1024))
    minima = sorted_over(xp, keys[:, : length // groups * groups].reshape(rows, -1, groups).min(axis=1))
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


@partial(Loop, weight=2)
def _insert_first(
    code: Code,
    lanes: Pointer,
    orders: Pointer,
    rows: Number,
    width: Number,
    *,
    count: int,
    groups: int,
    descending: bool,
) -> None:
    xp, (key, least, greatest) = code.xp, signed(lanes.dtype.itemsize)
    minima, kept = code.array(groups, key), code.array(count + 1, key) + 1
    spans = [code.span(start, LANES) for start in range(0, groups, LANES)]
    for row in code.range(rows):
        lane, order = lanes + row * width, orders + row * count
        running = [code.variable(code.number(greatest, key, LANES)) for _ in spans]
        for start in code.range(0, width - (groups - 1), groups):
            for span, minimum in zip(spans, running, strict=True):
                minimum.value = xp.minimum(minimum.value, order_keys(xp, (lane + start)[span], descending))
        for span, minimum in zip(spans, running, strict=True):
            minima[span] = minimum.value
        # No key above the `count`-th least of the minima is wanted.
        bound = code.variable(code.number(greatest, key))
        for group in code.range(groups):
            rank = sum(((minimum.value <= minima[group]).as_bits().bit_count() for minimum in running), code.number(0))
            bound.value = xp.minimum(bound.value, xp.where(rank >= count, minima[group], greatest))
        filled = code.variable(0)
        for span in code.spans(width, LANES):
            wanted = order_keys(xp, lane[span], descending) <= bound.value
            for bit in code.set_bits(span.new_bits(wanted)):
                own = order_keys(xp, lane[span.start + bit], descending)
                with code.when((filled.value < count) | (own < kept[count - 1])):
                    place = code.variable(xp.minimum(filled.value, count - 1))
                    with code.as_long_as(lambda: (place.value > 0) & (kept[place.value - 1] > own)):  # noqa: B023
                        kept[place.value], order[place.value] = kept[place.value - 1], order[place.value - 1]
                        place.value -= 1
                    kept[place.value], order[place.value] = own, span.start + bit
                    filled.value += 1
                    with code.when(filled.value >= count):  # a later key must now beat the last one
                        bound.value = xp.maximum(kept[count - 1], least + 1) - 1
