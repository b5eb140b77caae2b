"""A stand-in for CuPy that computes with NumPy, and refuses whatever a GPU would.

It offers only the calls and arguments listed here, which test_gpu.py checks against CuPy itself. Its arrays do not
turn into host arrays or mix with them. Like CuPy it flushes float32 subnormals, wraps indices in `take`, and does not
let NaN win an `argmax`.
"""

import inspect
import operator
from collections import Counter
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np

# Each call's parameters, in order.
FUNCTIONS = {
    **dict.fromkeys(["max", "min", "nanmax", "nanmin", "any", "all", "count_nonzero", "cumsum", "sort"], "a axis"),
    **dict.fromkeys(["empty", "zeros", "ones"], "shape dtype"),
    **dict.fromkeys(["ascontiguousarray", "flatnonzero"], "a"),
    **dict.fromkeys(["real", "imag"], "val"),
    "arange": "start stop step dtype",
    "broadcast_to": "array shape",
    "concatenate": "tup axis",
    "einsum": "operands",
    "full": "shape fill_value dtype",
    "moveaxis": "a source destination",
    "searchsorted": "a v side",
    "take_along_axis": "a indices axis",
    "where": "condition x y",
}
METHODS = {
    **dict.fromkeys(["max", "min", "any", "all", "argmax", "argmin"], "axis out keepdims"),
    "sum": "axis dtype out keepdims",
    "astype": "dtype order copy",
    "copy": "order",
    "item": "",
    "reshape": "shape",
    "sort": "axis",
    "swapaxes": "axis1 axis2",
    "take": "indices",
    "transpose": "axes",
    "view": "dtype",
}
ATTRIBUTES = ["shape", "dtype", "ndim", "size", "itemsize", "strides", "flags", "T", "real", "imag"]
UFUNCS = """abs absolute add subtract multiply divide negative positive conjugate square power sqrt cbrt exp exp2 expm1
    log log2 log10 log1p logaddexp logaddexp2 sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh tanh arcsinh
    arccosh arctanh degrees radians rint fabs floor ceil trunc copysign minimum maximum fmin fmax equal not_equal less
    less_equal greater greater_equal logical_and logical_or logical_xor logical_not isnan isinf isfinite signbit
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift floor_divide remainder""".split()  # noqa: SIM905
SCALAR_TYPES = [
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "float32",
    "float64",
    "inf",
    "nan",
]

transfers = Counter()


def to_host(thing):
    if isinstance(thing, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(thing, list | tuple):
        return type(thing)(map(to_host, thing))
    return thing.hidden if isinstance(thing, ndarray) else thing


def to_device(thing):
    if not isinstance(thing, np.ndarray | np.generic):
        return thing
    if thing.dtype.kind not in "biuf" or thing.dtype.isbuiltin == 2 or not thing.dtype.isnative:
        raise TypeError(f"{thing.dtype} is not for the device")
    return ndarray(np.asarray(thing))  # a reduction gives a 0-d array, never a host scalar


def flushed(thing):
    if isinstance(thing, np.ndarray) and thing.dtype == np.float32 and (low := np.abs(thing) < 2.0**-126).any():
        return np.where(low, thing * 0, thing) if thing[low].any() else thing
    return thing


def restricted(function, parameters):
    def call(*args, **keywords):
        if unknown := set(keywords) - set(parameters.split()):
            raise TypeError(f"{function.__name__} takes no {unknown.pop()} on the device")
        return to_device(function(*to_host(args), **{name: to_host(value) for name, value in keywords.items()}))

    return call


class ufunc:
    def __init__(self, name):
        self._ufunc = getattr(np, name)
        if name in ("add", "multiply"):
            self.reduce = restricted(self._ufunc.reduce, "axis dtype")
            self.accumulate = restricted(self._ufunc.accumulate, "axis dtype")

    def __call__(self, *args, out=None):
        args = [flushed(arg) for arg in to_host(args)]
        for number in (arg for arg in args if type(arg) is int):  # NumPy alone compares with any Python integer
            np.array(number, np.result_type(*(arg for arg in args if type(arg) is not int), 0))
        return to_device(flushed(self._ufunc(*args, out=to_host(out))))


class ndarray:
    __array_ufunc__ = None

    def __init__(self, hidden):
        self.hidden = hidden

    def __array__(self, *args, **keywords):
        raise TypeError("a device array was used as a host array")

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return to_device(getattr(self.hidden, name))
        if name not in METHODS:
            raise AttributeError(f"a device array has no {name}")
        if name == "sort" and not self.hidden.flags.c_contiguous:
            raise NotImplementedError("only a contiguous device array sorts in place")
        array = self.hidden
        if name in ("argmax", "argmin") and array.dtype.kind == "f":
            array = np.nan_to_num(array, nan=0)
        if name == "astype":
            return restricted(lambda *args, **keywords: flushed(array.astype(*args, **keywords)), METHODS[name])
        if name == "take":
            return lambda indices: to_device(array.take(to_host(indices), mode="wrap"))
        return restricted(getattr(array, name), METHODS[name])

    def get(self, out):
        transfers["down"] += 1
        out[...] = self.hidden
        return out

    def __getitem__(self, index):
        return to_device(self.hidden[to_host(index)])

    def __setitem__(self, index, value):
        self.hidden[to_host(index)] = to_host(value)

    def __len__(self):
        return len(self.hidden)

    def __divmod__(self, other):
        return self // other, self % other


def _add_operators():
    for name in (bool, int, float):
        setattr(ndarray, f"__{name.__name__}__", lambda self, convert=name: convert(self.hidden))
    for name, own in {"abs": "absolute", "neg": "negative", "invert": "invert"}.items():
        setattr(ndarray, f"__{name}__", lambda self, call=ufunc(own): call(self))  # noqa: B008
    pairs = """add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder and:bitwise_and
        or:bitwise_or xor:bitwise_xor lshift:left_shift rshift:right_shift eq:equal ne:not_equal lt:less le:less_equal
        gt:greater ge:greater_equal"""
    for name, own in (pair.split(":") for pair in pairs.split()):
        call = ufunc(own)
        setattr(ndarray, f"__{name}__", lambda self, other, call=call: call(self, other))
        if hasattr(operator, f"i{name}"):
            setattr(ndarray, f"__r{name}__", lambda self, other, call=call: call(other, self))
            setattr(ndarray, f"__i{name}__", lambda self, other, call=call: call(self, other, out=self))


_add_operators()


def asarray(a, dtype=None):
    transfers["up"] += isinstance(a, np.ndarray)
    return to_device(np.array(a.hidden if isinstance(a, ndarray) else a, dtype))


class CUDARuntimeError(RuntimeError):
    pass


def modules(version="14.3.0", driver=12080, failure=None):
    """What to put in sys.modules."""

    def device_count():
        if failure:
            raise CUDARuntimeError(failure)
        return 1

    runtime = SimpleNamespace(
        driverGetVersion=lambda: driver,
        getDeviceCount=device_count,
        memGetInfo=lambda: (8 << 30, 16 << 30),
        CUDARuntimeError=CUDARuntimeError,
    )
    memory = SimpleNamespace(OutOfMemoryError=type("OutOfMemoryError", (MemoryError,), {}))
    cupy, cupyx = ModuleType("cupy"), ModuleType("cupyx")
    vars(cupy).update(
        {name: restricted(getattr(np, name), parameters) for name, parameters in FUNCTIONS.items()},
        **{name: ufunc(name) for name in UFUNCS},
        **{name: getattr(np, name) for name in SCALAR_TYPES},
        __version__=version,
        asarray=asarray,
        ufunc=ufunc,
        ndarray=ndarray,
        cuda=SimpleNamespace(runtime=runtime, memory=memory, Stream=SimpleNamespace(ptds=nullcontext())),
    )
    cupy.count_nonzero = restricted(lambda a, axis=None: np.asarray(np.count_nonzero(a, axis)), "axis")
    cupyx.empty_pinned = np.empty
    return {"cupy": cupy, "cupyx": cupyx}


def parameters_of(function):
    """CuPy's compiled methods give theirs only in the first line of their docstrings."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        inside = function.__doc__.partition("(")[2].partition(")")[0]
        return [item.partition("=")[0].split()[-1].lstrip("*") for item in inside.split(",")]
