"""Jobs drawn at random from a seed, so that nothing can be tuned to them."""

import random
from math import prod
from typing import NamedTuple

from benchmarks.harness import FROM_PIPE, Job, numpy

ITEM_BYTES = {"bool": 1, "uint8": 1, "uint16": 2, "int64": 8, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
STORAGES = ["npy", "npy", "Fortran", "HDF5", "gzip along", "gzip across", "pipe"]
READ_CSR, WRITE_CSR = ("csr-unpack", "csr-resize"), ("csr-pack", "csr-resize")

# Each command's arguments, and how NumPy gets the same `r` from `x`. `wide` is x in the type to compute in.
COMMANDS = {
    "sort": ("sort {x} --axis {axis}", "x.sort({axis}); r = x"),
    "sort --indices": ("sort {x} --axis {axis} --indices", "r = x.argsort({axis}, kind='stable')"),
    "sort --top": (
        "sort {x} --axis {axis} --top {k}",
        "x = np.moveaxis(x, {axis}, -1); x.partition({k} - 1, descending=True)\n"
        "r = np.moveaxis(np.sort(x[..., :{k}], descending=True), -1, {axis})",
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
    "ternary": (
        "eval 'x * x + 1 if x > 0 else -x' {x}",
        "w = wide(x); r = np.where(w > 0, w * w + 1, -w); r = r.astype('i8') if x.dtype == bool else r",
    ),
    "mean": (
        "eval 'mean(x, axis={axis})' {x}",
        "r = x.mean({axis}, 'f8'); r = r.astype(real(x[:0]).dtype) if x.dtype.kind == 'f' else r",
    ),
    "centre": (
        "eval 'x - max(x, axis={axis}, keepdims=True)' {x}",
        "r = x.astype({{'u1': 'i2', 'u2': 'i4'}}[x.dtype.str[1:]]) if x.dtype.kind == 'u' else wide(x)\n"
        "r -= r.max({axis}, keepdims=True)",
    ),
    "softmax": (
        "eval 'softmax(x, axis={axis})' {x}",
        "r = real(x); r -= r.max({axis}, keepdims=True); np.exp(r, out=r)\n"
        "r /= r.sum({axis}, 'f8', keepdims=True).astype(r.dtype)",
    ),
    "gather": ("eval 'take(x, i, {axis})' x={x} i=picks.npy", "r = x.take(load('picks.npy'), {axis})"),
    "max by key": (
        "eval 'max(x, axis={axis}, by=k)' x={x} k=keys.npy",
        "x, k = wide(x), load('keys.npy')\n"
        "r = np.stack([x.compress(k == n, {axis}).max({axis}) for n in np.unique(k)], {axis})",
    ),
    "product": (
        "eval 'tensordot(float32(x > 0), w, ({axis}, 0))' x={x} w=weights.npy",
        "r = np.tensordot((x > 0).astype('f4'), load('weights.npy'), ({axis}, 0))",
    ),
    "unique": ("eval 'unique(x)' {x}", "r = np.unique(x.astype('f4') if x.dtype == 'f2' else x, sorted=True)"),
    "histogram": ("eval 'histogram(x, 64, (-2, 6))[0]' {x}", "r = np.histogram(wide(x), 64, (-2, 6))[0]"),
    "difference": ("eval 'diff(x, axis={axis})' {x}", "r = np.diff(x if x.dtype == bool else wide(x), axis={axis})"),
    "convert": ("convert {x}", "r = x"),
    "concat": ("concat {x} {x} --axis {axis}", "r = np.concatenate([x, x], {axis})"),
    "count": ("where --count -e 'x > 0' {x}", "r = np.count_nonzero(x > 0)"),
    "csr-unpack": ("csr-unpack {x}", "r = x.toarray()"),
    "csr-resize": (
        "csr-resize {x} --shape {cropped}",
        "x.resize({cropped}); sparse.save_npz('out.npz', x, compressed=False); raise SystemExit",
    ),
    "diff": ("diff {x} {twin}", "r = np.array_equal(x, twin) or np.array_equal(x, twin, equal_nan=True)"),
    "check": ("check {x} -e 'isfinite(x) and x >= -9'", "r = np.isfinite(x).all() and x.min() >= -9"),
    "info --stats": (
        "info --stats {x}",
        "x = wide(x).ravel('K'); size, nan = x.size, np.count_nonzero(np.isnan(x)); x = x[x == x] if nan else x\n"
        "low, high = x.min(), x.max(); np.histogram(x, 10, (low, high))\n"
        "r = np.array([low, high, x.mean(dtype='f8'), x.std(dtype='f8'), x.size - np.count_nonzero(x), nan], 'f8')",
    ),
}
# These print a report. Each expression takes from it what the peer's `r` holds.
ANSWERS = {
    "diff": "report['equal']",
    "check": "report['ok']",
    "info --stats": "[float(report['files'][0]['tensors'][0][key]) for key in 'min max mean std zeros nan'.split()]",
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
    unfit = ["int64"] * (command == "ternary") + ["float16", "bfloat16"] * (command in READ_CSR)  # SciPy lacks these
    dtype = pick.choice([name for name in ITEM_BYTES if name not in unfit])
    is_matrix, sparse = command.startswith("csr"), command.startswith(("where", "csr"))
    density = pick.choice([0.0001, 0.01, 0.1, 0.5, 0.9][: 3 if ITEM_BYTES[dtype] < 4 else 5]) if sparse else 1
    item_bytes = 8 if command == "unsort" else ITEM_BYTES[dtype]
    if command == "csr-resize":  # nothing dense is read or written, so the size is that of the entries
        density = pick.choice([0.1, 0.5, 0.9])
        item_bytes = density * (item_bytes + 4)
    elements = int(nbytes / item_bytes) | 1
    lane = min(pick.choice([2, 100, 50_000, elements]), elements)
    others = [elements // lane] if lane < elements or is_matrix else []
    if others and others[0] > 100 and not is_matrix and pick.random() < 0.4:
        others = [first := pick.randrange(3, 60), others[0] // first]
    axis = pick.randrange(len(others) + 1)
    kinds = ["random", "random", "sorted", "constant", "few-valued", *["NaN-heavy"] * ("float" in dtype)]
    storage = "CSR" if command in READ_CSR else "safetensors" if dtype == "bfloat16" else pick.choice(STORAGES)
    return Case(
        command,
        dtype,
        (*others[:axis], lane, *others[axis:]),
        axis,
        "random" if sparse else pick.choice(kinds),
        density,
        "npy" if (storage, command) == ("pipe", "concat") else storage,
        command not in (*WRITE_CSR, "count", *ANSWERS) and len(others) > 0 and pick.random() < 0.12,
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
    if case.storage == "CSR":
        start = "from scipy import sparse\n"
        make = f"{start}sparse.save_npz(name, sparse.csr_array({values}), compressed=False)"
        return "x.npz", make, start + "x = sparse.load_npz('x.npz')"
    if case.storage == "safetensors":
        start = "import ml_dtypes; from safetensors.numpy import load_file, save_file\n"
        read = "x = load_file('x.safetensors')['x'].astype('f4')"
        return "x.safetensors", f"{start}save_file(dict(x={values}), name)", start + read
    if case.storage.startswith(("HDF5", "gzip")):
        storage = f", chunks={_chunks(case)}, compression=1, shuffle=True" * (case.storage != "HDF5")
        return "x.h5", f"save_hdf5({values}{storage})", "import h5py; x = h5py.File('x.h5')['data'][()]"
    order = "F" if case.storage == "Fortran" else "C"
    read = FROM_PIPE if case.storage == "pipe" else "x = load('x.npy')"
    return "x.npy", f"np.save(name, np.asarray({values}, order={order!r}))", read


def _job(case):
    file, make, read = _input(case)
    inputs, piped = {file: make}, case.storage == "pipe"
    if case.command == "unsort":
        inputs["order.npy"] = f"np.save(name, rng.random({case.shape}, 'f4').argsort({case.axis}))"
    length = case.shape[case.axis]
    others = {
        "picks.npy": f"rng.integers(0, {length}, {min(length, 1 << 24)})",
        "keys.npy": f"rng.integers(0, 12, {length}, 'u1')",
        "weights.npy": f"draw(({length}, {max(1, min(8, length // 2, (1 << 24) // length))}))",
    }
    inputs |= {name: f"np.save(name, {it})" for name, it in others.items() if name in COMMANDS[case.command][0]}
    twin = file.replace("x", "twin", 1)
    if case.command == "diff":
        inputs[twin] = f"rng = generator({file!r})\n{make}"
        read_twin = _input(case._replace(storage="npy") if piped else case)[2].replace(file, twin)
        read = f"{read_twin}; twin = x\n{read}"
    fields = {"x": "-" if piped else file, "twin": twin, "axis": case.axis, "k": min(5, case.shape[case.axis] // 2)}
    fields["cropped"] = ",".join(str(length - length // 10) for length in case.shape)
    arguments, compute = (text.format(**fields) for text in COMMANDS[case.command])
    output, write = "out.npz" if case.command in WRITE_CSR else "out.npy", "save('out.npy', r)"
    if case.compressed_output:
        output = "out.h5 --compress"
        write = "import h5py; h5py.File('out.h5', 'w').create_dataset('data', data=r, compression=1, shuffle=True)"
    feed = f"cat {file} | " * piped
    output = output if arguments.endswith("--indices") else f"-o {output}"
    if case.command in ANSWERS:
        output = "--json > out.json || [ $? = 1 ]"
    peers = numpy("\n".join([HELPERS, read, compute, write]))
    if case.command == "sort --top":
        peers |= numpy("\n".join([read, f"r = np.top_k(x, {fields['k']}, axis={case.axis})[0]", write]), "NumPy top_k")
    if case.dtype == "float16" and case.command in ("sort", "sort --top"):  # NumPy can leave float16 out of order
        peers |= numpy("\n".join([read, "x = x.astype('f4')", compute, "r = r.astype('f2')", write]), "NumPy float32")
    data = f"{case.density:.2%} true" if case.density < 1 else case.kind
    shape = "x".join(map(str, case.shape)) + (f" axis {case.axis}" if "{axis}" in COMMANDS[case.command][0] else "")
    return Job(
        f"{case.command}, {case.dtype} {shape}, {data}, {case.storage}{' to gzip' * case.compressed_output}",
        f"{feed}tensorcli {arguments} {output}",
        {label: feed + line for label, line in peers.items()},
        inputs,
        tolerance=1e-3 if case.command == "product" else 1e-5 * (case.command in ("mean", "softmax", "info --stats")),
        answer=ANSWERS.get(case.command, ""),
    )
