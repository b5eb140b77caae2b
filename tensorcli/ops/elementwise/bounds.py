"""What each integer operation can give, from what its operands can be."""

from tensorcli.kernels.elementwise import Bounds

# Any larger exponent or shift overflows 64 bits just the same.
ENOUGH_BITS = 65


def hull(*all_bounds: Bounds) -> Bounds:
    return min(low for low, _ in all_bounds), max(high for _, high in all_bounds)


def same(a: Bounds) -> Bounds:
    return a


def negative(a: Bounds) -> Bounds:
    return -a[1], -a[0]


def absolute(a: Bounds) -> Bounds:
    return max(0, a[0], -a[1]), max(-a[0], a[1])


def sign(a: Bounds) -> Bounds:
    return max(-1, min(a[0], 1)), max(-1, min(a[1], 1))


def square(a: Bounds) -> Bounds:
    low, high = absolute(a)
    return low**2, high**2


def add(a: Bounds, b: Bounds) -> Bounds:
    return a[0] + b[0], a[1] + b[1]


def subtract(a: Bounds, b: Bounds) -> Bounds:
    return add(a, negative(b))


def multiply(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def floor_divide(a: Bounds, b: Bounds) -> Bounds:
    corners = [x // y for x in a for y in (*b, -1, 1) if y and b[0] <= y <= b[1]]
    return min(corners, default=0), max(corners, default=0)


def remainder(a: Bounds, b: Bounds) -> Bounds:
    return min(0, b[0] + 1), max(0, b[1] - 1)


def toward_zero(a: Bounds, b: Bounds) -> Bounds:
    return hull(a, (0, 0))


def power(a: Bounds, b: Bounds) -> Bounds:
    largest: int = max(1, absolute(a)[1]) ** max(0, min(b[1], ENOUGH_BITS))
    always_even = b[0] == b[1] and b[0] % 2 == 0
    return 0 if a[0] >= 0 or always_even else -largest, largest


def left_shift(a: Bounds, b: Bounds) -> Bounds:
    return multiply(a, (1, 1 << max(0, min(b[1], ENOUGH_BITS))))


def bitwise(a: Bounds, b: Bounds) -> Bounds:
    low, high = hull(a, b)
    bits = max(high, ~low, 0).bit_length()
    return -(1 << bits) if low < 0 else 0, (1 << bits) - 1


def bitwise_and(a: Bounds, b: Bounds) -> Bounds:
    ceilings = [high for low, high in (a, b) if low >= 0]
    return (0, min(ceilings)) if ceilings else bitwise(a, b)


def minimum(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), min(a[1], b[1])


def maximum(a: Bounds, b: Bounds) -> Bounds:
    return max(a[0], b[0]), max(a[1], b[1])


def divisor(a: Bounds, b: Bounds) -> Bounds:
    return 0, max(a[1], b[1])
