"""Random tensors, the many ways to store them, and one strict comparer."""

import io
import os
import random
import sys
from math import ceil
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from scipy import sparse

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
REALS = ["bool", *INTEGERS, *FLOATS]
NUMPY_DTYPES = [*REALS, "complex64", "complex128"]
DTYPES = [*NUMPY_DTYPES, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]

COMMAND = [sys.executable, "-m", "tensorcli"]
ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def is_ml(dtype):
    return np.dtype(dtype).type.__module__ == "ml_dtypes"


def portable(array):
    """As a format without bfloat16 and float8 holds it."""
    return array.astype("float32") if is_ml(array.dtype) else array


def random_shape(rng, least_rank=0, empty=True):
    """Mostly small, with now and then one long axis."""
    lengths = [0] * empty + [1, 1, 2, 2, 3, 3, 4, 5, 7]
    shape = [pick(rng, lengths) for _ in range(rng.integers(least_rank, 4))]
    if shape and rng.random() < 0.4:
        shape[rng.integers(len(shape))] = pick(rng, [33, 40, 130, 300][: 5 - len(shape)])
    return tuple(shape)


def random_tensor(rng, shape, dtype):
    """With ties, and often with the extremes of the type, NaN of both signs and both zeros."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < pick(rng, [0.05, 0.5, 0.95]))
    if dtype.kind == "c":
        result = np.empty(shape, dtype)
        result.real, result.imag = (random_tensor(rng, shape, result.real.dtype) for _ in range(2))
        return result
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        wide = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        special = np.array([info.min, info.min + 1, info.max - 1, info.max, 0], dtype)
    else:
        wide = rng.standard_normal(shape).astype(dtype)
        if dtype == "float64" and rng.random() < 0.3:  # neighbours that differ only in their last bits
            wide = 1 + rng.integers(0, 50, shape) * 2.0**-52
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40]).astype(dtype)
    values = wide if rng.random() < 0.6 else rng.integers(0, 4, shape).astype(dtype)
    return np.where(rng.random(shape) < pick(rng, [0, 0.03, 0.4]), rng.choice(special, shape), values).astype(dtype)


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def store(rng, array, name="x", pipe=None):
    """Write an array in a random layout, and give its address. With a list for `pipe`, it may be put there."""
    layouts = ["npy", "npy", "fortran", "swapped", "h5", "chunked", "gzip", "npz", "deflated", "sliced"]
    layout = pick(rng, layouts + ["pipe", "pipe"] * (pipe == []))
    if is_ml(array.dtype):
        save_file({name: np.array(array, order="C")}, f"{name}.safetensors")
        return f"{name}.safetensors"
    if layout == "pipe":
        pipe.append(npy_bytes(array.copy(pick(rng, "CCF"))))
        return "-"
    if layout in ("npz", "deflated"):
        (np.savez if layout == "npz" else np.savez_compressed)(f"{name}.npz", other=[1], **{name: array})
        return f"{name}.npz:{name}"
    if layout in ("h5", "chunked", "gzip"):
        chunks = layout != "h5" and array.size and tuple(int(rng.integers(1, length + 1)) for length in array.shape)
        filters = {"compression": "gzip", "shuffle": rng.random() < 0.5} if chunks and layout == "gzip" else {}
        with h5py.File(f"{name}.h5", "w") as file:
            file.create_dataset(name, data=array, chunks=chunks or None, **filters)
        return f"{name}.h5"
    if layout == "sliced" and array.size and array.ndim:
        steps = [pick(rng, [1, 2, -1, -3]) for _ in array.shape]
        larger = np.ones(
            [2, *(length * abs(step) for length, step in zip(array.shape, steps, strict=True))], array.dtype
        )
        larger[(1, *(slice(None, None, step) for step in steps))] = array
        np.save(f"{name}.npy", larger)
        return f"{name}.npy[1, {', '.join(f'::{step}' for step in steps)}]"
    stored = array.astype(array.dtype.newbyteorder()) if layout == "swapped" else array
    np.save(f"{name}.npy", stored.copy("F" if layout == "fortran" else "C"))
    return f"{name}.npy"


def random_output(rng, name):
    """An address in a random format, and the options to go with it."""
    address = name + pick(rng, [".npy", ".npy", ".h5", ".npz"])
    if os.path.exists(address):
        os.unlink(address)
    return address, ["--compress"] if address[-1] != "y" and rng.random() < 0.5 else []


def random_limits(rng):
    """A budget of 256 bytes makes blocks of one element."""
    return ["--memory", pick(rng, [256, 2048, 16384, 131072, "1G"]), "--threads", pick(rng, [1, 1, 3])]


def load(address):
    path, _, name = address.partition(":")
    if path.endswith(".npy"):
        return np.load(path)
    if path.endswith(".npz"):
        with np.load(path) as archive:
            if "indptr" not in archive:
                return archive[name or "data"]
            return sparse.load_npz(path).toarray().reshape(archive.get("dense_shape", archive["shape"]))
    with h5py.File(path) as file:
        item = file[name or "data"]
        if isinstance(item, h5py.Dataset):
            return np.asarray(item[()])
        matrix = sparse.csr_array((item["data"][()], item["indices"][()], item["indptr"][()]), item.attrs["shape"])
        return matrix.toarray().reshape(item.attrs.get("dense_shape", matrix.shape))


def assert_same(actual, expected, bits=True):
    """The same shape, dtype and elements; with `bits`, down to the sign of a zero and the payload of a NaN."""
    expected = portable(np.asarray(expected))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)
    assert not bits or actual.tobytes() == expected.tobytes()


def sampled(cases):
    """For slow tables of cases: a low TEST_SEEDS takes a fixed share of them, but never under a quarter."""
    share = max(0.25, min(1, float(os.environ.get("TEST_SEEDS", "1"))))
    cases = list(cases)
    return [cases[place] for place in sorted(random.Random(0).sample(range(len(cases)), ceil(share * len(cases))))]
