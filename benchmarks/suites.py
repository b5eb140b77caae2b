"""The fixed suites. Each peer is the script that an expert would write."""

import re
import shutil
from copy import replace
from functools import partial

from benchmarks.harness import Job, numexpr, numpy, python, torch

h5py = partial(numpy, label="h5py", imports="import h5py")
scipy = partial(numpy, label="SciPy", imports="from scipy import sparse")


def standard_inputs(scale):
    """At scale 1, x.npy is 262144 x 1024 float32: 1 GiB."""
    rows, planes = max(2, int(262144 * scale)), max(2, int(512 * scale))
    matrix = f"np.save(name, draw(({rows}, 1024)))"
    stored = f"from scipy import sparse; matrix = sparse.csr_array(draw(({rows}, 1024), density=0.1863))\n"
    netcdf = f"""import netCDF4
with netCDF4.Dataset(name, "w", format=FORMAT) as file:
    axes = [file.createDimension(*axis).name for axis in zip("tyx", ({planes // 2}, 1024, 1024))]
    packed = file.createVariable("data", "i2", axes, fill_value=999, zlib=FORMAT == "NETCDF4", complevel=1)
    packed[:] = frames(packed.shape)
    packed.scale_factor = np.float32(0.5)
"""
    return {
        **dict.fromkeys(["x.npy", "b.npy", "c.npy"], matrix),
        **dict.fromkeys(
            ["same.npy", "twin.npy"], f"rng = np.random.default_rng(seed); np.save(name, draw(({rows}, 1024)))"
        ),
        **dict.fromkeys(["same.h5", "twin.h5"], f"rng = np.random.default_rng(seed); save_hdf5(draw(({rows}, 1024)))"),
        **dict.fromkeys(["odd.npy", "other.npy"], f"np.save(name, draw(({max(2, int(61001 * scale))}, 3001)))"),
        "near.npy": f"rng = np.random.default_rng(seed); np.save(name, draw(({rows}, 1024)) * np.float32(1 + 1e-6))",
        "mask.npy": f"np.save(name, draw(({2 * planes}, 256, 1024), 'bool', density=0.1))",
        "thin.npy": f"np.save(name, draw(({rows}, 1024), density=0.05))",
        "order.npy": f"np.save(name, rng.permutation({rows} * 1024).reshape(-1, 1024).argsort())",
        "labels.npy": f"np.save(name, rng.integers(0, 1024, {rows}))",
        "half.npy": f"np.save(name, draw(({rows}, 2048), 'float16'))",
        "scan.npy": f"x = frames(({planes}, 1024, 1024)); x[:, ::99, ::77] += 5000; np.save(name, x)",
        "dark.npy": "np.save(name, frames((1024, 1024)))",
        "flat.npy": "np.save(name, frames((1024, 1024)) + 1000)",
        "gzip.h5": f"x = frames(({planes // 2}, 1024, 1024))\n"
        "save_hdf5(x, chunks=(1, 256, 1024), compression=1, shuffle=True)",
        "lz4.h5": f"""import hdf5plugin
save_hdf5(frames(({planes}, 1024, 1024)), chunks=(1, 1024, 1024), **hdf5plugin.Bitshuffle(cname="lz4"))""",
        "csr.npz": stored + "sparse.save_npz(name, matrix, compressed=False)",
        "csc.npz": stored + f"sparse.save_npz(name, matrix[:{rows // 4}].tocsc(), compressed=False)",
        "coo.mtx": stored + f"from scipy.io import mmwrite; mmwrite(name, matrix[:{rows // 10 + 1}])",
        "stored.npz": f"np.savez(name, data=draw(({rows}, 1024)))",
        "deflated.npz": f"np.savez_compressed(name, data=frames(({planes // 4 + 1}, 1024, 1024)))",
        "model.safetensors": "from safetensors.numpy import save_file\n"
        f"save_file(dict(data=draw(({rows}, 1024))), name)",
        "old.mat": f"from scipy.io import savemat; savemat(name, dict(data=draw(({rows // 2}, 1024))))",
        "three.nc": "FORMAT = 'NETCDF3_64BIT_OFFSET'\n" + netcdf,
        "four.nc": "FORMAT = 'NETCDF4'\n" + netcdf,
        "table.csv": f"np.savetxt(name, draw(({rows * 2}, 20)), '%.6f', ',')",
        "tiny.npy": "np.save(name, draw((10, 10)))",
        "many": f"import os; os.mkdir(name)\nfor n in range({max(2, int(1000 * scale))}): "
        "np.save(f'{name}/{n}.npy', draw((256, 100)))",
    }


def job(scale, name, command, *peers, **options):
    """A job on the standard inputs that its command names."""
    inputs = {file: script for file, script in standard_inputs(scale).items() if file in re.split("[ =/:']", command)}
    command = command if "tensorcli" in command else f"tensorcli {command}"
    return Job(name, command, {label: line for some in peers for label, line in some.items()}, inputs, **options)


def core(options, stack, scale=None):
    add = partial(job, scale or options.scale)
    three = "a, b, c = load('x.npy'), load('b.npy'), load('c.npy')\n"
    yield add(
        "stable sort of rows, with indices",
        "sort x.npy -o out.npy --indices out2.npy",
        numpy(
            "x = load('x.npy'); i = np.argsort(x, kind='stable')\n"
            "save('out.npy', np.take_along_axis(x, i, 1)); save('out2.npy', i)"
        ),
        torch("v, i = torch.sort(load('x.npy'), stable=True); save('out.npy', v); save('out2.npy', i)"),
    )
    yield add("sort of rows", "sort x.npy -o out.npy", numpy("x = load('x.npy'); x.sort(); save('out.npy', x)"))
    yield add(
        "flat sort", "sort x.npy --flat -o out.npy", numpy("x = load('x.npy').ravel(); x.sort(); save('out.npy', x)")
    )
    for axis, name in ((-1, "last"), (0, "first")):
        script = f"save('out.npy', load('x.npy').argmax({axis}))"
        yield add(f"argmax, {name} axis", f"argmax x.npy --axis {axis} -o out.npy", numpy(script), torch(script))
    yield add(
        "where, 10% true",
        "where mask.npy -o out.npy",
        numpy("save('out.npy', np.argwhere(load('mask.npy')))"),
        torch("save('out.npy', load('mask.npy').nonzero())"),
    )
    yield add(
        "csr-pack, 5% stored",
        "csr-pack thin.npy -o out.npz",
        scipy("sparse.save_npz('out.npz', sparse.csr_array(load('thin.npy')), compressed=False)"),
    )
    yield add(
        "a*b + c",
        "eval 'a*b + c' a=x.npy b.npy c.npy -o out.npy",
        numpy(three + "r = a * b; r += c; save('out.npy', r)"),
        numexpr(three + "save('out.npy', evaluate('a*b + c'))"),
        torch(three + "save('out.npy', torch.addcmul(c, a, b))"),
        tolerance=1e-6,
    )
    yield add(
        "where(a > 0, b*c, tanh(c))",
        "eval 'where(a > 0, b*c, tanh(c))' a=x.npy b.npy c.npy -o out.npy",
        numpy(three + "save('out.npy', np.where(a > 0, b * c, np.tanh(c)))"),
        numexpr(three + "save('out.npy', evaluate('where(a > 0, b*c, tanh(c))'))"),
        torch(three + "save('out.npy', torch.where(a > 0, b * c, c.tanh()))"),
        tolerance=1e-6,
    )
    yield add(
        "softmax of rows",
        "eval 'softmax(x, axis=1)' x.npy -o out.npy",
        numpy(
            "x = load('x.npy'); x -= x.max(1, keepdims=True); np.exp(x, out=x); x /= x.sum(1, keepdims=True)\n"
            "save('out.npy', x)"
        ),
        torch("save('out.npy', load('x.npy').softmax(1))"),
        tolerance=1e-5,
    )
    yield add(
        "argmax over gzip HDF5",
        "argmax gzip.h5 -o out.npy",
        h5py("save('out.npy', h5py.File('gzip.h5')['data'][()].argmax())"),
    )


def odd(options, stack):
    """Lengths that are no multiple of any vector or page."""
    add = partial(job, options.scale)
    yield add(
        "sort, first axis",
        "sort odd.npy --axis 0 -o out.npy",
        numpy("x = load('odd.npy'); x.sort(0); save('out.npy', x)"),
    )
    yield add("sort of rows", "sort odd.npy -o out.npy", numpy("x = load('odd.npy'); x.sort(); save('out.npy', x)"))
    yield add(
        "top 10 of rows",
        "sort odd.npy --top 10 -o out.npy",
        numpy("save('out.npy', np.top_k(load('odd.npy'), 10)[0])", "NumPy top_k"),
        numpy(
            "x = load('odd.npy'); x.partition(9, descending=True); save('out.npy', np.sort(x[:, :10], descending=True))"
        ),
    )
    yield add(
        "x / sqrt(sum(x*x)), by rows",
        "eval 'x / sqrt(sum(x*x, axis=1, keepdims=True))' odd.npy -o out.npy",
        numpy("x = load('odd.npy'); x /= np.sqrt(np.vecdot(x, x))[:, None]; save('out.npy', x)"),
        tolerance=1e-5,
    )
    two = "a, b = load('odd.npy'), load('other.npy')\n"
    yield add(
        "a*b - a/3",
        "eval 'a*b - a/3' a=odd.npy b=other.npy -o out.npy",
        numpy(two + "r = a * b; r -= a / 3; save('out.npy', r)"),
        numexpr(two + "save('out.npy', evaluate('a*b - a/3'))"),
        tolerance=1e-6,
    )


def cold(options, stack):
    """Cheap passes over a file that is dropped from the page cache before each run."""
    add = partial(job, options.scale, is_cold=True)
    yield add("max", "eval 'max(x)' x.npy -o out.npy", numpy("save('out.npy', load('x.npy').max())"))
    yield add("argmax of rows", "argmax x.npy --axis 1 -o out.npy", numpy("save('out.npy', load('x.npy').argmax(1))"))


def sizes(options, stack):
    """Across the sizes at which loops start to be compiled, beside tensorcli with too small a budget for them."""
    for name, command in [
        ("top 10", "tensorcli sort x.npy --top 10 -o out.npy"),
        ("ternary", "tensorcli eval 'x * x + 1 if x > 0 else -x' x.npy -o out.npy"),
    ]:
        for mebibytes in (16, 64, 128, 256, 512, 1024):
            without = {"no loops": f"{command} --memory 254M"}
            yield job(options.scale * mebibytes / 1024, f"{name}, {mebibytes} MiB", command, without)


def recipes(options, stack):
    add = partial(job, options.scale)
    yield add(
        "top-1 and top-5 accuracy",
        "eval 't = take_along_axis(x, y[:, None], axis=1); "
        "rank = count_nonzero(x > t or x == t and coord(x, 1) < y[:, None], axis=1); "
        "top1 = mean(rank < 1); top5 = mean(rank < 5)' x.npy y=labels.npy -o top1=out.npy -o top5=out2.npy",
        numpy(
            "x, y = load('x.npy'), load('labels.npy')\n"
            "t = np.take_along_axis(x, y[:, None], 1); ahead = x == t; ahead &= np.arange(1024) < y[:, None]\n"
            "ahead |= x > t; rank = np.count_nonzero(ahead, 1)\n"
            "save('out.npy', np.mean(rank < 1)); save('out2.npy', np.mean(rank < 5))"
        ),
    )
    start = "x = load('half.npy').astype('f4'); n = np.sqrt(np.einsum('ij,ij->i', x, x))[:, None]\n"
    yield add(
        "L2-normalise float16 rows",
        "eval 'x / norm(x, axis=1, keepdims=True)' half.npy --dtype float16 -o out.npy",
        numpy(start + "x /= n; save('out.npy', x.astype('f2'))"),
        numexpr(start + "save('out.npy', evaluate('x / n', out=x).astype('f2'))"),
        tolerance=1e-3,
    )
    start = "x, d, f = load('scan.npy'), load('dark.npy').astype('f8'), load('flat.npy'); f = f - d\n"
    finish = "\nsave('out.npy', np.argwhere(y.min(0) > 2))"
    yield add(
        "dark and flat correction, hot pixels",
        "where -e 'min((x - d) / (f - d), axis=0) > 2' x=scan.npy d=dark.npy f=flat.npy -o out.npy",
        numpy(start + "y = x - d; y /= f" + finish),
        numexpr(start + "y = evaluate('(x - d) / f')" + finish),
    )
    start = "x = load('x.npy'); m = x.mean(0, 'f8').astype('f4'); x -= m\n"
    start += "s = np.sqrt(np.einsum('ij,ij->j', x, x, dtype='f8') / len(x)).astype('f4')\n"
    yield add(
        "standardise columns",
        "eval '(x - mean(x, axis=0)) / std(x, axis=0)' x.npy -o out.npy",
        numpy(start + "x /= s; save('out.npy', x)"),
        numexpr(start + "save('out.npy', evaluate('x / s', out=x))"),
        tolerance=1e-5,
    )
    start, finish = (
        "v, w, g = load('x.npy'), load('b.npy'), load('c.npy')\n",
        "\nsave('out.npy', v); save('out2.npy', w)",
    )
    yield add(
        "momentum update",
        "eval 'v = 0.9*v - 0.01*g; w = w + v' v=x.npy w=b.npy g=c.npy -o v=out.npy -o w=out2.npy",
        numpy(start + "v *= 0.9; g *= 0.01; v -= g; w += v" + finish),
        numexpr(start + "m, r = np.float32([0.9, 0.01]); v = evaluate('m*v - r*g'); w = evaluate('w + v')" + finish),
        tolerance=1e-6,
    )


def csr(options, stack):
    add, rows = partial(job, options.scale), max(1, int(250000 * options.scale))
    yield add(
        "csr-pack --compress",
        "csr-pack thin.npy --compress -o out.npz",
        scipy("sparse.save_npz('out.npz', sparse.csr_array(load('thin.npy')))"),
    )
    start = "m = sparse.load_npz('csr.npz')\n"
    yield add(
        "csr-resize, 50 million entries",
        f"csr-resize csr.npz --shape {rows},1000 -o out.npz",
        scipy(f"{start}m.resize({rows}, 1000); sparse.save_npz('out.npz', m, compressed=False)"),
    )
    yield add(
        "csr-unpack, 50 million entries", "csr-unpack csr.npz -o out.npy", scipy(start + "save('out.npy', m.toarray())")
    )
    for axis in (1, 0):
        yield add(
            f"sparse sum, axis {axis}",
            f"eval 'sum(x, axis={axis})' csr.npz -o out.npy",
            scipy(f"{start}save('out.npy', m.sum({axis}))"),
            tolerance=1e-4,
        )


def readers(options, stack):
    """Each finds the largest value of a file."""
    for name, file, label, imports, values in [
        ("contiguous HDF5", "same.h5", "h5py", "import h5py", "h5py.File(path)['data'][()]"),
        ("bitshuffle-LZ4 frames", "lz4.h5", "h5py", "import h5py, hdf5plugin", "h5py.File(path)['data'][()]"),
        ("stored .npz", "stored.npz", "NumPy", "", "np.load(path)['data']"),
        ("deflated .npz", "deflated.npz", "NumPy", "", "np.load(path)['data']"),
        (
            "safetensors",
            "model.safetensors",
            "safetensors",
            "import safetensors.numpy as st",
            "st.load_file(path)['data']",
        ),
        ("netCDF-3, packed", "three.nc", "netCDF4", "import netCDF4", "netCDF4.Dataset(path)['data'][:]"),
        ("netCDF-4, packed", "four.nc", "netCDF4", "import netCDF4", "netCDF4.Dataset(path)['data'][:]"),
        ("MATLAB 5", "old.mat", "SciPy", "from scipy.io import loadmat", "loadmat(path)['data']"),
        ("Matrix Market", "coo.mtx", "SciPy", "from scipy.io import mmread", "mmread(path)"),
        ("CSC .npz", "csc.npz", "SciPy", "from scipy.sparse import load_npz", "load_npz(path)"),
        ("CSV, 100 MB", "table.csv", "NumPy", "", "np.loadtxt(path, delimiter=',')"),
    ]:
        peer = python(f"import numpy as np\n{imports}\npath = {file!r}\nnp.save('out.npy', float({values}.max()))")
        yield job(options.scale, name, f"eval 'max(x)' {file} -o out.npy", {label: peer})


def everyday(options, stack):
    add, tolerances = partial(job, options.scale), "--rtol 1e-5 --atol 1e-8"
    yield add(
        "diff, .npy",
        f"diff same.npy twin.npy {tolerances} --json > out.json",
        numpy("save('out.npy', np.allclose(load('same.npy'), load('twin.npy'), equal_nan=True))"),
        answer="report['equal']",
    )
    yield add(
        "diff, .npy, all within the tolerance",
        f"diff same.npy near.npy {tolerances} --json > out.json",
        numpy("save('out.npy', np.allclose(load('same.npy'), load('near.npy'), equal_nan=True))"),
        answer="report['equal']",
    )
    yield add(
        "diff, HDF5",
        f"tensorcli diff same.h5 twin.h5 {tolerances} -q && echo 1 > out.csv",
        h5py("np.savetxt('out.csv', [np.allclose(*(h5py.File(p)['data'][()] for p in ('same.h5', 'twin.h5')))])"),
        {"h5diff": "h5diff -q -p 1e-5 same.h5 twin.h5 && echo 1 > out.csv"} if shutil.which("h5diff") else {},
    )
    yield add(
        "info --stats",
        "info --stats x.npy --json > out.json",
        numpy(
            "x = load('x.npy'); low, high = x.min(), x.max(); np.histogram(x, 10, (low, high))\n"
            "save('out.npy', [low, high, x.mean(dtype='f8'), x.std(dtype='f8'), x.size - np.count_nonzero(x),"
            " np.count_nonzero(np.isnan(x)), np.count_nonzero(np.isinf(x))])"
        ),
        answer="[report['files'][0]['tensors'][0][key] for key in 'min max mean std zeros nan inf'.split()]",
        tolerance=1e-6,
    )
    yield add(
        "check",
        "check x.npy --json > out.json",
        numpy("save('out.npy', np.isfinite(load('x.npy')).all())"),
        answer="report['ok']",
    )
    yield add(
        "concat",
        "concat x.npy b.npy -o out.npy",
        numpy("save('out.npy', np.concatenate([load('x.npy'), load('b.npy')]))"),
    )


def bounded(options, stack):
    """Every operation on 4 GiB under a budget of 256 MiB, each after the same on a tenth of that."""

    def in_memory(peers):
        name = next((name for name in peers if name.endswith("AVX2")), next(iter(peers)))
        return {name: peers[name]}

    def jobs(scale):
        add = partial(job, scale)
        wanted = ("stable sort", "flat sort", "argmax, first", "where, 10%", "csr-pack", "softmax")
        for own in core(options, stack, scale):
            if own.name.startswith(wanted):
                yield replace(own, peers=in_memory(own.peers))
        plain = lambda source: in_memory(numpy(source))  # noqa: E731
        yield add(
            "flat sort, indices",
            "sort x.npy --flat --indices out.npy",
            plain("save('out.npy', load('x.npy').ravel().argsort(kind='stable'))"),
        )
        yield add(
            "sort, first axis",
            "sort x.npy --axis 0 -o out.npy",
            plain("x = load('x.npy'); x.sort(0); save('out.npy', x)"),
        )
        yield add(
            "median",
            "eval 'median(x)' x.npy -o out.npy",
            plain("save('out.npy', np.median(load('x.npy'), overwrite_input=True))"),
            tolerance=1e-6,
        )
        yield add(
            "transpose", "eval x.T x.npy -o out.npy", plain("save('out.npy', np.ascontiguousarray(load('x.npy').T))")
        )
        yield add(
            "x - mean(x), from a pipe",
            "cat x.npy | tensorcli eval 'x - mean(x)' - -o out.npy",
            plain("x = load('x.npy'); x -= np.float32(x.mean(dtype='f8')); save('out.npy', x)"),
            tolerance=1e-6,
        )
        yield job(
            scale / 3,
            "unsort",
            "unsort x.npy --indices order.npy -o out.npy",
            plain(
                "x = load('x.npy'); y = np.empty_like(x)\n"
                "np.put_along_axis(y, load('order.npy'), x, 1); save('out.npy', y)"
            ),
        )

    for scale, size in ((0.4, "0.4 GiB"), (4, "4 GiB")):
        for own in jobs(scale * options.scale):
            tenth = f"{own.name}, 0.4 GiB" if scale == 4 else ""
            yield replace(own, name=f"{own.name}, {size}", command=f"{own.command} --memory 256M", tenth=tenth)


def process(options, stack):
    """Start-up, batches, pipelines, threads and Dask. Here a peer may be tensorcli itself, run in another way."""
    add = partial(job, options.scale)
    one_liner = {"NumPy": python("import numpy as np; np.save('out.npy', np.load('tiny.npy').argmax(1))")}
    yield add("start-up, -q", "argmax tiny.npy --axis 1 -o out.npy -q", one_liner)
    yield add("start-up, with the table", "argmax tiny.npy --axis 1 -o out.npy", one_liner)
    each = "argmax --each 'many/*.npy' --axis 1 -o 'out/{stem}.npy'"
    loop = "import os; os.mkdir('out')\nfor n in os.listdir('many'): save(f'out/{n}', load(f'many/{n}').argmax(1))"
    yield add("--each, 1,000 files", each, numpy(loop))
    apart = "for n in $(ls many); do tensorcli argmax many/$n --axis 1 -o out/$n -q; done"
    yield add("--each, against a process for each", each, {"shell loop": apart})
    first, second, third = "tensorcli eval 'tanh(x) * 2'", "tensorcli sort", "tensorcli eval 'cumsum(x, axis=1)'"
    yield add(
        "pipeline of three",
        f"{first} x.npy | {second} - | {third} - -o out.npy",
        {"temporary files": f"{first} x.npy -o 1.npy && {second} 1.npy -o 2.npy && {third} 2.npy -o out.npy"},
    )
    for name, command in [
        ("sort with indices", "tensorcli sort x.npy -o out.npy --indices out2.npy"),
        ("sin(x) * exp(x)", "tensorcli eval 'max(sin(x) * exp(x), axis=1)' x.npy -o out.npy"),
        ("gzip HDF5", "tensorcli argmax gzip.h5 -o out.npy"),
    ]:
        yield add(f"two threads: {name}", f"{command} --threads 2", {"one thread": f"{command} --threads 1"})


SUITES = {
    suite.__name__: suite for suite in (core, odd, cold, sizes, recipes, csr, readers, everyday, bounded, process)
}
