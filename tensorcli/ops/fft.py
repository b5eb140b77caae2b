"""Fourier transforms along axes. A lane that memory cannot hold is folded into a matrix, and transformed both ways."""

from math import isqrt, pi
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array, Namespace
from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.ir import graph
from tensorcli.ir.graph import Node
from tensorcli.ir.lanes import LaneOperation
from tensorcli.ir.operation import Planning
from tensorcli.ir.value import Value, as_result, describe, typed
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axes, as_axis, as_integer, as_integers
from tensorcli.ops.concat import concatenate
from tensorcli.ops.creation import positions
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import where
from tensorcli.ops.elementwise.composite import (
    complex_part,
    conjugate,
    divide,
    exp,
    less,
    multiply,
    remainder,
    subtract,
)
from tensorcli.ops.joining import pad, roll
from tensorcli.ops.shaping import part

# How many times its own size a lane takes to transform.
WORKING_COPIES = 8
SCALES = {"backward": 0, "ortho": 0.5, "forward": 1}  # the power of the length that a forward transform is divided by


def _resized(value: Value, axis: int, length: int) -> Value:
    widths = tuple((0, max(0, length - own) if at == axis else 0) for at, own in enumerate(value.shape))
    return pad(part(value, axis, length), widths)


def transform(name: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
    """`fft`, `ifft`, `rfft` or `irfft`."""
    value = missing.refused(as_result(a), "a Fourier transform")
    axis, norm = as_axis(axis, value.shape), "backward" if norm is None else norm
    if not isinstance(norm, str) or norm not in SCALES:
        raise Error(f"norm must be 'backward', 'ortho' or 'forward', not {describe(norm)}")
    if name == "rfft" and value.dtype.kind == "c":
        raise Error("rfft needs real numbers; use fft")
    points = (
        as_integer(n, "n") if n is not None else 2 * value.shape[axis] - 2 if name == "irfft" else value.shape[axis]
    )
    if points < 1:
        raise Misfit(f"a Fourier transform needs at least one point, and this has {points}")
    given, length = (points // 2 + 1 if name == which else points for which in ("irfft", "rfft"))
    dtype = FLOAT64 if value.is_integer else missing.float_for(value.dtype)
    node = _resized(typed(graph.cast(value.checked(), dtype)), axis, given).node
    result = np.finfo(dtype).dtype if name == "irfft" else np.result_type(dtype, np.complex64)
    return typed(Fourier.of(fourier, [node], axis, length, [result], name=name, points=points, norm=norm)[0])


def fourier(xp: Namespace, lanes: Array, *, name: str, points: int, norm: str, length: int) -> tuple[Array]:
    return (getattr(xp.fft, name)(lanes, points, norm=norm),)


class Fourier(LaneOperation):
    def in_pieces(self, plan: Planning, args: list[Node]) -> list[Node] | None:
        options = dict[str, Any](self.options)
        name, points, value, last = options["name"], options["points"], typed(args[0]), len(self.shape) - 1
        if points <= 4 or plan.budget.allows(points * 16 * WORKING_COPIES):
            return None
        if name == "irfft":
            mirrored = shaping.flip(part(value, last, 1, (points + 1) // 2), last)
            value = concatenate((value, conjugate(mirrored)), last)
        is_inverse, scale = name.startswith("i"), SCALES[options["norm"]]
        result = conjugate(_long_fft(conjugate(value))) if is_inverse else _long_fft(value)
        result = divide(part(result, last, self.length), float(points) ** (1 - scale if is_inverse else scale))
        return [graph.cast((complex_part("real", result) if name == "irfft" else result).node, self.dtype)]


def _turned(turns: Value, whole: int) -> Value:
    """exp(-2 pi i turns / whole), without the error of a large angle."""
    return exp(multiply(remainder(turns, whole), -2j * pi / whole))


def _long_fft(value: Value) -> Value:
    """Along the last axis: by Cooley and Tukey's two steps or, if its length is prime, by Bluestein's convolution."""
    *outer, length = value.shape
    rows = next(it for it in range(isqrt(length), 0, -1) if not length % it)
    if rows > 1:
        columns = transform("fft", shaping.reshape(value, (*outer, rows, length // rows)), axis=-2)
        turns = _turned(multiply(shaping.expand_dims(positions(rows), 1), positions(length // rows)), length)
        return shaping.reshape(shaping.swapaxes(transform("fft", multiply(columns, turns)), -1, -2), value.shape)
    size, chirp = 1 << (2 * length).bit_length(), _turned(multiply(positions(length), positions(length)), 2 * length)
    taps = concatenate((_resized(chirp, 0, size - length + 1), shaping.flip(part(chirp, 0, 1, None))))
    spectra = transform("fft", multiply(value, chirp), size), transform("fft", conjugate(taps))
    return multiply(part(transform("ifft", multiply(*spectra)), len(outer), length), chirp)


def over_axes(name: str, usual: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Value:
    """`fft2` and its like. `usual` are the axes if none are named. A real transform is along the last of them."""
    value, sizes = as_result(a), None if s is None else as_integers(s, "s")
    usual = tuple(range(-len(sizes), 0)) if usual is None and sizes else usual
    chosen = as_axes(usual if axes is None else axes, value.shape)
    if sizes is not None and len(sizes) != len(chosen):
        raise Error(f"s has {len(sizes)} lengths for {len(chosen)} axes")
    steps = [
        (name if at == chosen[-1] else name.replace("r", ""), at, size)
        for at, size in zip(chosen, sizes or [None] * len(chosen), strict=True)
    ]
    for each, axis, size in steps if name == "irfft" else steps[::-1]:
        value = transform(each, value, value.shape[axis] if size == -1 else size, axis, norm)
    return value


def frequencies(is_real: bool, n: Any, d: Any = 1.0) -> Value:
    if (count := as_integer(n, "n")) < 1:
        raise Error("n must be at least 1")
    steps = positions(count // 2 + 1 if is_real else count)
    steps = steps if is_real else where(less(steps, (count + 1) // 2), steps, subtract(steps, count))
    return multiply(steps, divide(1.0, multiply(count, d)))


def shifted(sign: int, x: Any, axes: Any = None) -> Value:
    value = as_result(x)
    chosen = as_axes(axes, value.shape)
    return roll(value, tuple(sign * (value.shape[axis] // 2) for axis in chosen), chosen)
