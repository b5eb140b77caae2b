"""Stacks of uint16 frames, beside h5py, tifffile and zarr-python with NumPy."""

from benchmarks.harness import numpy
from benchmarks.stores import TIFF

SCAN = """shape = {}
with h5py.File(name, "w") as file:
    file["data"], file["dark"], file["flat"] = frames(shape), frames(shape[1:]) - 900, frames(shape[1:]) + 100"""
CORRECTED = """dark = f['dark'][()].astype('f4'); gain = f['flat'][()] - dark
out = h5py.File('out.h5', 'w').create_dataset('data', x.shape, 'f4')
for s in range(0, len(x), 8): out[s : s + 8] = (x[s : s + 8] - dark) / gain"""
RINGS = "r = int(hypot(coord(x[0], 0) - x.shape[1] // 2, coord(x[0], 1) - x.shape[2] // 2))"
PROFILES = """i, j = np.indices(x.shape[1:]); r = np.hypot(i - x.shape[1] // 2, j - x.shape[2] // 2).astype(int).ravel()
save('out.npy', np.array([np.bincount(r, frame.ravel()) for frame in x]) / np.bincount(r))"""
BINNED = """x = x[()]; rows = np.add(x[:, ::2], x[:, 1::2], dtype='u4')
save('out.npy', rows[..., ::2] + rows[..., 1::2])"""


def inputs(scale, draws):
    height, width = draws.choice([(512, 512), (1080, 1440), (1024, 1024), (600, 800)])
    shape = max(4, int(scale * 2**29 / height / width)), height, width
    return {
        "scan.h5": SCAN.format(shape),
        "stack.tif": TIFF.format(shape, "zlib"),
        "frames.zarr": f"import zarr; zarr.create_array(name, data=frames({shape}), chunks={(1, height, width)})",
    }


def script(source):
    return numpy(f"f = h5py.File('scan.h5'); x = f['data']\n{source}", "h5py", "import h5py")


def jobs():
    data = "x=scan.h5:/data"
    corrected = f"eval '(x - dark) / (flat - dark)' {data} scan.h5:/dark scan.h5:/flat --dtype float32 -o out.h5"
    yield "dark and flat correction", corrected, script(CORRECTED), 1e-6
    hot = "m = x[()].mean(0); save('out.npy', np.argwhere(m > m.mean() + 4 * m.std()))"
    yield "hot pixels", f"where -e 'm = mean(x, 0); m > mean(m) + 4 * std(m)' {data} -o out.npy", script(hot), 0
    yield "median projection", f"eval 'median(x, 0)' {data} -o out.npy", script("save('out.npy', np.median(x, 0))"), 0
    projected = "save('out.npy', tifffile.imread('stack.tif', maxworkers=os.cpu_count()).max(0))"
    yield (
        "maximum of a TIFF stack",
        "eval 'max(x, 0)' stack.tif -o out.npy",
        numpy(projected, "tifffile", "import os, tifffile"),
        0,
    )
    yield "radial profiles", f"eval '{RINGS}; mean(x, (1, 2), by=r)' {data} -o out.npy", script(PROFILES), 1e-6
    binned = "n, h, w = x.shape; x.reshape(n, h // 2, 2, w // 2, 2).sum((2, 4))"
    yield "binning", f"eval '{binned}' {data} --dtype uint32 -o out.npy", script(BINNED), 0
    rechunked = "x = zarr.open('frames.zarr'); zarr.create_array('out.zarr', data=x[...], chunks=(x.shape[0], 32, 32))"
    yield (
        "rechunking",
        "convert frames.zarr --chunks -1,32,32 -o out.zarr",
        numpy(rechunked, "zarr-python", "import zarr"),
        0,
    )
