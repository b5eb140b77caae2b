"""What the scripts that make inputs start from. The harness puts the file's `name` and the `seed` before this."""
# ruff: noqa: F821

import zlib

import h5py
import ml_dtypes
import numpy as np


def generator(file):
    return np.random.default_rng([seed, zlib.crc32(file.encode())])


rng = generator(name)


def draw(shape, dtype="float32", kind="random", density=1.0, axis=-1):
    dtype = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    if kind == "constant":
        return np.ones(shape, dtype)
    if kind == "few-valued" or dtype.kind == "b":
        values = rng.integers(0, 2 if dtype.kind == "b" and density == 1 else 5, shape, "uint8")
        values = (values + (density < 1)).astype(dtype)
    elif dtype.kind in "iu":
        values = rng.integers(density < 1, min(np.iinfo(dtype).max, 2**40), shape, dtype)
    else:
        values = rng.standard_normal(shape, "float64" if dtype.itemsize == 8 else "float32").astype(dtype, copy=False)
    if kind == "NaN-heavy":
        np.copyto(values, dtype.type(np.nan), where=rng.integers(0, 3, shape, "uint8") == 0)
    if kind == "sorted":
        values = np.sort(values.astype("float32") if dtype.name == "bfloat16" else values, axis).astype(dtype)
    if density < 1:
        np.copyto(values, dtype.type(0), where=rng.random(shape, "float32") >= density)
    return values


def frames(shape):
    """Detector counts: a level with some noise, which compresses to about a half."""
    return rng.integers(950, 1050, shape, "uint16")


def save_hdf5(values, **storage):
    with h5py.File(name, "w") as file:
        file.create_dataset("data", data=values, **storage)
