"""A CUDA GPU as a device."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.device import CPU, Device
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error
from tensorcli.execute.like_numpy import LikeNumpy

LEAST_CUPY = (14, 3)  # what the extras ask for; before 14.1, a sort that ran out of GPU memory was silently wrong
INSTALL = "install tensorcli[cuda12] or tensorcli[cuda13], whichever matches your driver"
# Unless they are traced: CuPy lacks these, or treats NaN, infinities, signs or wide shifts in its own way.
LEFT_TO_NUMPY = {
    *("erf", "sinc", "spacing", "nextafter", "ldexp", "heaviside", "float_power", "sign", "gcd"),
    *("floor_divide", "remainder", "fmod", "round", "isclose", "nan_to_num"),
    *("signbit", "copysign", "logaddexp2", "hypot", "frexp", "modf", "ranks", "hashed"),
}
# All that is done there with complex numbers: moving them, and what spectra need.
OF_COMPLEX = {"", "fft", "ifft", "rfft", "irfft", "absolute", "real", "imag"}


class Cuda(Device):
    """Each thread has its own stream, so one block's transfers overlap the reads, writes and kernels of others."""

    name = "cuda"

    def __init__(self) -> None:
        self._cupy, self._pinned = _load_cupy()
        self.xp = LikeNumpy(self._cupy)
        self.free_bytes: int = self._cupy.cuda.runtime.memGetInfo()[0]
        self.block_bytes = max(CPU.block_bytes, min(32 << 20, self.free_bytes // 512))
        self._firsts, self._lock = WeakKeyDictionary[object, threading.Event](), threading.Lock()

    def offers(self, function: str, types: Sequence[DType]) -> bool:
        is_known = function in OF_COMPLEX or all(dtype.kind != "c" for dtype in types)
        return is_known and function not in LEFT_TO_NUMPY and not any(map(dtypes.is_ml, types))

    def upload(self, block: Array) -> Array:
        return self.xp.asarray(block)

    def compute[Result](self, work: Callable[[Device], Result], kind: object) -> Result:
        """The first call of a kind goes alone, or every thread would compile the same kernels."""
        with self._lock:
            first = self._firsts.setdefault(kind, own := threading.Event())
        if first is not own:
            first.wait()
        try:
            with self._cupy.cuda.Stream.ptds as stream:
                doubt = self.xp.new_doubt()
                result, doubt = self._download([work(self), doubt])
                stream.synchronize()
        except MemoryError:  # CuPy's own, or Thrust's plain one
            doubt = True
        finally:
            own.set()
        return work(CPU) if doubt else result

    def _download(self, result: Any) -> Any:
        if isinstance(result, self._cupy.ndarray):
            return result.get(out=self._pinned(result.shape, result.dtype), blocking=False)
        return [self._download(item) for item in result] if isinstance(result, list | tuple) else result


def _load_cupy() -> tuple[Any, Callable[..., Array]]:
    os.environ["CUPY_TF32"] = os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # it would keep ten bits of each float32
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
