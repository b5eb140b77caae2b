"""agree.py OURS THEIRS TOLERANCE ANSWER: fail unless each file that a peer wrote holds what tensorcli's does."""

import json
import sys
from pathlib import Path

import numpy as np

STEP = 1 << 22
ours, theirs, tolerance, answer = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), sys.argv[4]


def arrays(path):
    if path.suffix == ".npz":
        with np.load(path) as archive:
            return [archive[key] for key in ("shape", "indptr", "indices", "data") if key in archive]
    if path.suffix == ".zarr":
        import zarr

        return [zarr.open(path)[...]]
    if ".safetensors" in path.suffixes:
        import ml_dtypes  # noqa: F401  # it gives NumPy bfloat16
        from safetensors.numpy import load_file

        files = {*json.loads(path.read_text())["weight_map"].values()} if path.suffix == ".json" else [path.name]
        tensors = {key: array for name in files for key, array in load_file(path.parent / name).items()}
        return [tensors[key].astype("f4") for key in sorted(tensors)]
    if path.suffix in (".h5", ".h5ad", ".nc"):
        import h5py

        with h5py.File(path) as file:
            if path.suffix != ".h5":
                return [file[key][()].squeeze() for key in ("sst", "X/indptr", "X/indices", "X/data") if key in file]
            return [np.asarray(file[key][()]) for key in sorted(file)]
    return [np.loadtxt(path, delimiter=",") if path.suffix == ".csv" else np.load(path, "r")]


def same(a, b):
    if a.shape != b.shape:
        return False
    a, b = np.atleast_1d(a, b)
    rows = max(1, STEP * len(a) // max(1, a.size))
    for x, y in ((a[start : start + rows], b[start : start + rows]) for start in range(0, len(a), rows)):
        if not (x == y).all():
            scale = np.abs(y[np.isfinite(y)].astype(float)).max(initial=0)
            if not np.isclose(x, y, 0, tolerance * scale, equal_nan=True).all():
                return False
    return True


if answer:
    np.save(ours / "out.npy", eval(answer, {"report": json.loads((ours / "out.json").read_text())}))
found = (path.relative_to(theirs) for path in theirs.rglob("*.*"))
outputs = [path for path in found if path.parts[0][:3] == "out" and path.name != "zarr.json"]
outputs = [path for path in outputs if path.name.endswith(".index.json")] or outputs
pairs = (pair for path in outputs for pair in zip(arrays(ours / path), arrays(theirs / path), strict=True))
sys.exit(not (outputs and all(same(a, b) for a, b in pairs)))
