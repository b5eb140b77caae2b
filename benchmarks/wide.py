"""Jobs drawn at random from a seed, so that nothing can be tuned to them."""

import random
from math import prod
from typing import NamedTuple

from benchmarks.harness import Job, numpy

ITEM_BYTES = {"bool": 1, "uint8": 1, "uint16": 2, "int64": 8, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
STORAGES = ["npy", "npy", "Fortran", "HDF5", "gzip along", "gzip across", "pipe"]

# Each command's arguments, and how NumPy gets the same `r` from `x`. `wide` is x in the type to compute in.
COMMANDS = {
    "sort": ("sort {x} --axis {axis}", "x.sort({axis}); r = x"),
    "sort --indices": ("sort {x} --axis {axis} --indices", "r = x.argsort({axis}, kind='stable')"),
    "sort --top": (
        "sort {x} --axis {axis} --top {k}",
        "x = np.moveaxis(x, {axis}, -1); x = -x if x.dtype.kind == 'f' else ~x\n"
        "r = np.sort(np.partition(x, {k} - 1)[..., :{k}])\n"
        "r = np.moveaxis(-r if r.dtype.kind == 'f' else ~r, -1, {axis})",
    ),
    "unsort": (
        "unsort {x} --axis {axis} --indices order.npy",
        "r = np.empty_like(x); np.put_along_axis(r, load('order.npy'), x, {axis})",
    ),
    "argmax": ("argmax {x} --axis {axis}", "r = x.argmax({axis})"),
    "argmin": ("argmin {x} --axis {axis}", "r = x.argmin({axis})"),
    "where": ("where {x}", "r = np.argwhere(x)"),
    "csr-pack": (
        "csr-pack {x}",
        "from scipy import sparse\nx = x.astype('f4') if x.dtype == 'f2' else x\n"
        "sparse.save_npz('out.npz', sparse.csr_array(x), compressed=False); raise SystemExit",
    ),
    "ternary": ("eval 'x * x + 1 if x > 0 else -x' {x}", "w = wide(x); r = np.where(w > 0, w * w + 1, -w)"),
    "mean": ("eval 'mean(x, axis={axis})' {x}", "r = x.mean({axis}, 'f8').astype(real(x).dtype)"),
    "centre": ("eval 'x - max(x, axis={axis}, keepdims=True)' {x}", "r = wide(x); r -= r.max({axis}, keepdims=True)"),
    "softmax": (
        "eval 'softmax(x, axis={axis})' {x}",
        "r = real(x); r -= r.max({axis}, keepdims=True); np.exp(r, out=r)\n"
        "r /= r.sum({axis}, 'f8', keepdims=True).astype(r.dtype)",
    ),
    "convert": ("convert {x}", "r = x"),
    "concat": ("concat {x} {x} --axis {axis}", "r = np.concatenate([x, x], {axis})"),
    "count": ("where --count -e 'x > 0' {x}", "r = np.count_nonzero(x > 0)"),
}
HELPERS = """
wider = {'b1': 'i1', 'u1': 'i4', 'u2': 'i8', 'f2': 'f4'}
wide = lambda x: x.astype(wider.get(x.dtype.str[1:], x.dtype), copy=False)
real = lambda x: x.astype(np.result_type(x.dtype, 'f4'), copy=False)
"""


class Case(NamedTuple):
    command: str
    dtype: str
    shape: tuple[int, ...]
    axis: int
    kind: str
    density: float
    storage: str
    compressed_output: bool


def large(options, stack):
    return _jobs(options, lambda pick: 2 ** pick.uniform(28, 29))


def medium(options, stack):
    return _jobs(options, lambda pick: 2 ** pick.uniform(20, 28))


def _jobs(options, nbytes):
    pick, commands = random.Random(options.seed), []
    for _ in range(options.rows):
        commands = commands or pick.sample(list(COMMANDS), len(COMMANDS))
        yield _job(_case(pick, commands.pop(), nbytes(pick) * options.scale))


def _case(pick, command, nbytes):
    # The squares of these 64-bit integers would overflow, which tensorcli refuses and NumPy gets wrong.
    dtype = pick.choice([name for name in ITEM_BYTES if (command, name) != ("ternary", "int64")])
    elements = int(nbytes / (8 if command == "unsort" else ITEM_BYTES[dtype])) | 1
    lane = min(pick.choice([2, 100, 50_000, elements]), elements)
    others = [elements // lane] if lane < elements or command == "csr-pack" else []
    if others and others[0] > 100 and command != "csr-pack" and pick.random() < 0.4:
        others = [first := pick.randrange(3, 60), others[0] // first]
    axis = pick.randrange(len(others) + 1)
    sparse = command in ("where", "csr-pack")
    kinds = ["random", "random", "sorted", "constant", "few-valued", *["NaN-heavy"] * ("float" in dtype)]
    storage = "safetensors" if dtype == "bfloat16" else pick.choice(STORAGES)
    return Case(
        command,
        dtype,
        (*others[:axis], lane, *others[axis:]),
        axis,
        "random" if sparse else pick.choice(kinds),
        pick.choice([0.0001, 0.01, 0.1, 0.5, 0.9][: 3 if ITEM_BYTES[dtype] < 4 else 5]) if sparse else 1,
        "npy" if (storage, command) == ("pipe", "concat") else storage,
        command not in ("csr-pack", "count") and len(others) > 0 and pick.random() < 0.12,
    )


def _chunks(case):
    """About 1 MiB, either as long as can be along the axis or one element thick across it."""
    room, chunk = (1 << 20) // ITEM_BYTES[case.dtype], [1] * len(case.shape)
    others = [axis for axis in reversed(range(len(chunk))) if axis != case.axis]
    for axis in [case.axis, *others] if case.storage == "gzip along" else [*others, case.axis]:
        chunk[axis] = max(1, min(case.shape[axis], room // prod(chunk)))
    return tuple(chunk)


def _input(case):
    """The file's name, the script that makes it, and the statement by which NumPy reads it."""
    values = f"draw({case.shape}, {case.dtype!r}, {case.kind!r}, {case.density}, {case.axis})"
    if case.storage == "safetensors":
        start = "import ml_dtypes; from safetensors.numpy import load_file, save_file\n"
        read = "x = load_file('x.safetensors')['x'].astype('f4')"
        return "x.safetensors", f"{start}save_file(dict(x={values}), name)", start + read
    if case.storage.startswith(("HDF5", "gzip")):
        storage = f", chunks={_chunks(case)}, compression=1, shuffle=True" * (case.storage != "HDF5")
        return "x.h5", f"save_hdf5({values}{storage})", "import h5py; x = h5py.File('x.h5')['data'][()]"
    order = "F" if case.storage == "Fortran" else "C"
    from_pipe = """f = open(0, 'rb'); np.lib.format.read_magic(f)
shape, _, dtype = np.lib.format.read_array_header_1_0(f)
x = np.empty(shape, dtype); f.readinto(x.reshape(-1).view('u1'))"""
    read = from_pipe if case.storage == "pipe" else "x = load('x.npy')"
    return "x.npy", f"np.save(name, np.asarray({values}, order={order!r}))", read


def _job(case):
    file, make, read = _input(case)
    inputs, piped = {file: make}, case.storage == "pipe"
    if case.command == "unsort":
        inputs["order.npy"] = f"np.save(name, rng.random({case.shape}, 'f4').argsort({case.axis}))"
    fields = {"x": "-" if piped else file, "axis": case.axis, "k": min(5, case.shape[case.axis] // 2)}
    arguments, compute = (text.format(**fields) for text in COMMANDS[case.command])
    output, write = "out.npz" if case.command == "csr-pack" else "out.npy", "save('out.npy', r)"
    if case.compressed_output:
        output = "out.h5 --compress"
        write = "import h5py; h5py.File('out.h5', 'w').create_dataset('data', data=r, compression=1, shuffle=True)"
    feed = f"cat {file} | " * piped
    flag = "" if arguments.endswith("--indices") else "-o "
    peers = numpy("\n".join([HELPERS, read, compute, write]))
    if case.dtype == "float16" and case.command in ("sort", "sort --top"):  # NumPy can leave float16 out of order
        peers |= numpy("\n".join([read, "x = x.astype('f4')", compute, "r = r.astype('f2')", write]), "NumPy float32")
    data = f"{case.density:.2%} true" if case.density < 1 else case.kind
    shape = "x".join(map(str, case.shape)) + (f" axis {case.axis}" if "{axis}" in COMMANDS[case.command][0] else "")
    return Job(
        f"{case.command}, {case.dtype} {shape}, {data}, {case.storage}{' to gzip' * case.compressed_output}",
        f"{feed}tensorcli {arguments} {flag}{output}",
        {label: feed + line for label, line in peers.items()},
        inputs,
        tolerance=1e-5 * (case.command in ("mean", "softmax")),
    )
