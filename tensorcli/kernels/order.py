"""The stable order of integer keys, which sorts and sparse reductions share."""

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.layout import row_major
from tensorcli.kernels import network
from tensorcli.kernels.nonzero import flat_positions

# From this length on, NumPy's radix sort of 8 or 16 bits beats its vectorised sort of 32.
RADIX_LANE = 512


def suits_radix(xp: Namespace, keys: Array) -> bool:
    return xp is np and keys.itemsize <= 2 and keys.shape[1] >= RADIX_LANE


def sorted_over(xp: Namespace, rows: Array) -> Array:
    """Rows of integers, which may be sorted where they lie."""
    if xp is not np:
        return xp.sort(rows)
    rows.sort()
    return rows


def stable_order(xp: Namespace, keys: Array) -> Array:
    """A stable argsort of rows from the plain, vectorised sort: each position rides in its key's low bits."""
    if network.pays(xp, keys, with_order=True):
        return network.sorted_rows(keys, values=False, order=True)[0]
    if suits_radix(xp, keys):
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
    packed = sorted_over(xp, packed)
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
