"""A CUDA GPU as a device. This is the one home of CuPy, and of the ways in which it differs from NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.device import CPU, Device
from tensorcli.core.dtypes import FLOAT32, FLOAT64, DType
from tensorcli.core.errors import Error

LEAST_CUPY = (14, 3)  # what the extras ask for; before 14.1, a sort that ran out of GPU memory was silently wrong
INSTALL = "install tensorcli[cuda12] or tensorcli[cuda13], whichever matches your CUDA"
# CuPy lacks these, or treats NaN, infinities, signs or wide shifts in its own way.
LEFT_TO_NUMPY = {
    *("erf", "sinc", "spacing", "nextafter", "ldexp", "heaviside", "float_power", "sign", "gcd"),
    *("floor_divide", "remainder", "fmod", "left_shift", "right_shift", "round", "isclose", "nan_to_num"),
    *("signbit", "copysign", "logaddexp2", "hypot", "frexp", "modf", "ranks", "hashed", "fourier"),
}
# Of CuPy's ufuncs only add and multiply can reduce. These functions stand in for the others.
REDUCTIONS = {
    **{"maximum": "max", "minimum": "min", "fmax": "nanmax", "fmin": "nanmin"},
    **{"logical_or": "any", "logical_and": "all"},
}


class Subnormal(Exception):
    """CuPy would take an element of this block, or of a result on the way, for zero."""


class Cuda(Device):
    """Each thread has its own stream, so one block's transfers overlap the reads, writes and kernels of others."""

    name = "cuda"
    block_bytes = 32 << 20

    def __init__(self) -> None:
        self._cupy, self._pinned = _load_cupy()
        self.xp = LikeNumpy(self._cupy)
        self.free_bytes: int = self._cupy.cuda.runtime.memGetInfo()[0]

    def offers(self, dtype: DType, function: str) -> bool:
        return dtype.kind != "c" and not dtypes.is_ml(dtype) and function not in LEFT_TO_NUMPY

    def upload(self, block: Array) -> Array:
        array = self._cupy.asarray(block)  # by way of a pinned buffer, and without waiting
        if block.dtype == FLOAT32:
            magnitudes = array.view(np.int32) & 0x7FFFFFFF
            if ((magnitudes > 0) & (magnitudes < 0x800000)).any():
                raise Subnormal
        return array

    def compute[Result](self, work: Callable[[Device], Result]) -> Result:
        try:
            with self._cupy.cuda.Stream.ptds:
                result: Result = self._download(work(self))
        except Subnormal, self._cupy.cuda.memory.OutOfMemoryError:
            return work(CPU)
        return result

    def _download(self, result: Any) -> Any:
        if isinstance(result, self._cupy.ndarray):
            return result.get(out=self._pinned(result.shape, result.dtype))
        return [self._download(item) for item in result] if isinstance(result, list | tuple) else result


class LikeNumpy:
    """CuPy's namespace, with the few calls of NumPy's that the kernels use and it lacks or does otherwise."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cupy, name)
        return _Ufunc(self._cupy, name) if isinstance(found, self._cupy.ufunc) else found

    def astype(self, array: Array, dtype: DType, copy: bool) -> Array:
        return _narrowed(array) if (array.dtype, dtype) == (FLOAT64, FLOAT32) else array.astype(dtype, copy=copy)

    def take(self, array: Array, indices: Array, mode: str) -> Array:
        assert mode == "wrap"  # which is all that CuPy does
        return array.take(indices)

    def minmax(self, array: Array) -> tuple[Array, Array]:
        return array.min(), array.max()

    def sort(self, array: Array, descending: bool = False) -> Array:
        if not descending:
            return self._cupy.sort(array)
        return -self._cupy.sort(-array) if array.dtype.kind == "f" else ~self._cupy.sort(~array)

    def vecdot(self, a: Array, b: Array) -> Array:
        return (a * b).sum(axis=-1)


class _Ufunc:
    """Computes float32 in float64, where a result that CuPy would flush to zero still shows."""

    def __init__(self, cupy: Any, name: str) -> None:
        self._cupy, self._name, self._ufunc = cupy, name, getattr(cupy, name)

    def __call__(self, *arrays: Array, out: Array = None) -> Array:
        if not all(getattr(array, "dtype", None) == FLOAT32 for array in arrays):
            return self._ufunc(*arrays, out=out)
        result = self._ufunc(*(array.astype(FLOAT64) for array in arrays))
        result = _narrowed(result) if result.dtype == FLOAT64 else result
        if out is not None:
            out[...] = result
        return result

    def reduce(self, array: Array, axis: int, dtype: DType) -> Array:
        if self._name not in REDUCTIONS:
            return self._ufunc.reduce(array, axis=axis, dtype=dtype)
        return getattr(self._cupy, REDUCTIONS[self._name])(array, axis=axis).astype(dtype, copy=False)

    def accumulate(self, array: Array, axis: int, dtype: DType) -> Array:
        return self._ufunc.accumulate(array, axis=axis, dtype=dtype)


def _narrowed(wide: Array) -> Array:
    magnitudes = abs(wide)
    if ((magnitudes > 2.0**-150) & (magnitudes < 2.0**-126)).any():
        raise Subnormal
    return wide.astype(FLOAT32)


def _load_cupy() -> tuple[Any, Callable[..., Array]]:
    try:
        import cupy
        import cupyx
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not load ({str(error).strip()[:200]})"
        raise Error(f"--device cuda: CuPy {cause}; {INSTALL}") from None
    if tuple(map(int, cupy.__version__.split(".")[:2])) < LEAST_CUPY:
        raise Error(f"--device cuda: CuPy {cupy.__version__} is older than 14.3; {INSTALL}")
    runtime = cupy.cuda.runtime
    if not runtime.driverGetVersion():
        raise Error("--device cuda: there is no NVIDIA driver; install one, or use --device cpu")
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if "NoDevice" in str(error):
            raise Error("--device cuda: no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES") from None
        raise Error(f"--device cuda: {error}; update the driver, or {INSTALL}") from None
    return cupy, cupyx.empty_pinned
