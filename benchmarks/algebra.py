"""Products, groups, bins, gathers, stencils and sparse work, each on about 1 GiB."""

import re
from importlib.util import find_spec

from benchmarks.harness import Job, numexpr, numpy, torch
from benchmarks.suites import scipy

STENCIL = "(x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) / 4"


def optional(module, label, source):
    return numpy(source, label, f"import {module}") if find_spec(module) else {}


def inputs(scale):
    rows, length, side = int(700_001 * scale), int(134_000_003 * scale), int(16_001 * scale**0.5)
    keys = {
        f"keys{count}.npy": f"np.save(name, rng.integers(0, {count}, {length}, 'i4'))" for count in (2, 1000, 10**6)
    }
    return keys | {
        "rows.npy": f"np.save(name, draw(({rows}, 384)))",
        "queries.npy": "np.save(name, draw((512, 384)))",
        "weights.npy": "np.save(name, draw((384, 384)))",
        "clusters.npy": f"np.save(name, rng.integers(0, 100, {rows}))",
        "shuffle.npy": f"np.save(name, rng.permutation({rows}))",
        "values.npy": f"np.save(name, draw({length}))",
        "long.npy": f"np.save(name, draw({2 * length}))",
        "tokens.npy": f"np.save(name, rng.integers(0, 50000, {4 * length}, 'u2'))",
        "ids.npy": f"np.save(name, rng.integers(0, 2**40, {length // 2})[rng.integers(0, {length // 2}, {length})])",
        "grid.npy": f"np.save(name, draw(({side}, {side})))",
        "vast.npy": f"np.lib.format.open_memmap(name, 'w+', 'f4', ({int(65_000_000 * scale)}, 384))",  # all a hole
        "few.npy": f"np.save(name, rng.integers(0, {int(65_000_000 * scale)}, 100))",
        "counts.npz": f"""from scipy import sparse
parts = [sparse.csr_array(draw(({int(3000 * scale) + 1}, 20000), kind='few-valued', density=0.05)) for _ in range(20)]
sparse.save_npz(name, sparse.vstack(parts), compressed=False)""",
        "cells.npy": f"np.save(name, rng.random({20 * (int(3000 * scale) + 1)}) < 0.8)",
    }


def algebra(options, stack):
    def add(name, command, *peers, **more):
        used = {file: script for file, script in inputs(options.scale).items() if file in re.split("[ =]", command)}
        return Job(
            name, f"tensorcli {command}", {label: line for some in peers for label, line in some.items()}, used, **more
        )

    yield from products(add)
    yield from groups(add)
    yield from bins(add)
    shuffled = "save('out.npy', load('rows.npy')[load('shuffle.npy')])"
    line = "eval 'x[i]' x=rows.npy i=shuffle.npy -o out.npy"
    yield add("shuffle of rows", line, numpy(shuffled), torch(shuffled))
    yield add("shuffle of rows, ten times --memory", f"{line} --memory 100M", numpy(shuffled))
    yield add(
        "100 rows of 100 GB",
        "eval 'x[i]' x=vast.npy i=few.npy -o out.npy",
        {"NumPy mmap": numpy("save('out.npy', np.load('vast.npy', 'r')[np.load('few.npy')])")["NumPy"]},
    )
    steps = "x = load('grid.npy')\nfor _ in range(20): x = STEP\nsave('out.npy', x)"
    shifted = "dict(a=x[2:, 1:-1], b=x[:-2, 1:-1], c=x[1:-1, 2:], d=x[1:-1, :-2])"
    yield add(
        "twenty stencils",
        f"eval '{f'x = {STENCIL}; ' * 20}' x=grid.npy -o out.npy",
        numpy(steps.replace("STEP", STENCIL)),
        numexpr(steps.replace("STEP", f"evaluate('(a + b + c + d) / 4', {shifted})")),
        torch(steps.replace("STEP", STENCIL)),
    )
    yield add(
        "sparse filter, scaling and log1p",
        "eval 'y = x[keep]; log1p(y * (1e4 / y.sum(1, keepdims=True)))' x=counts.npz keep=cells.npy -o out.npz",
        scipy(
            "y = sparse.load_npz('counts.npz')[np.load('cells.npy')]\n"
            "y.data *= np.repeat(1e4 / y.sum(1), np.diff(y.indptr)); np.log1p(y.data, out=y.data)\n"
            "sparse.save_npz('out.npz', y, compressed=False)"
        ),
        tolerance=1e-6,
    )


def products(add):
    start = "q, x = load('queries.npy'), load('rows.npy')\n"
    yield add(
        "top 10 of 512 queries",
        "sort -e 'q @ x.T' q=queries.npy x=rows.npy --top 10 -o out.npy",
        numpy(start + "save('out.npy', np.top_k(q @ x.T, 10)[0])"),
        torch(start + "save('out.npy', (q @ x.T).topk(10).values)"),
        optional("faiss", "FAISS", start + "save('out.npy', faiss.knn(q, x, 10, faiss.METRIC_INNER_PRODUCT)[0])"),
        tolerance=1e-5,
    )
    product = "save('out.npy', load('rows.npy') @ load('weights.npy'))"
    yield add(
        "product", "eval 'x @ w' x=rows.npy w=weights.npy -o out.npy", numpy(product), torch(product), tolerance=1e-5
    )
    yield add(
        "x.T @ x",
        "eval 'x.T @ x' rows.npy -o out.npy",
        numpy("x = load('rows.npy'); save('out.npy', x.T @ x)"),
        tolerance=1e-4,
    )
    yield add(
        "cov",
        "eval 'cov(x, rowvar=False)' rows.npy -o out.npy",
        numpy("save('out.npy', np.cov(load('rows.npy'), rowvar=False))"),
        torch("save('out.npy', load('rows.npy').double().T.cov())"),
        tolerance=1e-9,
    )


def groups(add):
    yield add(
        "means of 100 groups of rows",
        "eval 'mean(x, axis=0, by=k)' x=rows.npy k=clusters.npy -o out.npy",
        numpy(
            "x, k = load('rows.npy'), load('clusters.npy'); save('out.npy', [x[k == n].mean(0) for n in range(100)])"
        ),
        scipy(
            "x, k = load('rows.npy'), load('clusters.npy')\n"
            "members = sparse.csc_array((np.ones(len(k), 'f4'), k, np.arange(len(k) + 1)))\n"
            "save('out.npy', members @ x / np.bincount(k)[:, None])"
        ),
        tolerance=1e-4,
    )
    scripts = {
        "sum": "r = np.bincount(k, x)",
        "mean": "k = k.astype(np.intp); r = np.bincount(k, x) / np.bincount(k)",
        "max": "r = np.full(k.max() + 1, -np.inf, 'f4'); np.maximum.at(r, k, x)",
    }
    for name, count in [("mean", 2), ("sum", 1000), ("max", 1000), ("mean", 10**6), ("max", 10**6)]:
        yield add(
            f"{name} by {count:,} keys",
            f"eval '{name}(x, by=k)' x=values.npy k=keys{count}.npy -o out.npy",
            numpy(f"x, k = load('values.npy'), load('keys{count}.npy'); {scripts[name]}; save('out.npy', r)"),
            tolerance=1e-6,
        )


def bins(add):
    yield add(
        "bincount of uint16",
        "eval 'bincount(x)' tokens.npy -o out.npy",
        numpy("save('out.npy', np.bincount(load('tokens.npy')))"),
    )
    yield add(
        "histogram, 100 bins",
        "eval 'histogram(x, 100, (-4, 4))[0]' long.npy -o out.npy",
        numpy("save('out.npy', np.histogram(load('long.npy'), 100, (-4, 4))[0])"),
        optional(
            "fast_histogram",
            "fast-histogram",
            "save('out.npy', fast_histogram.histogram1d(load('long.npy'), 100, (-4, 4)))",
        ),
        tolerance=1e-5,  # fast-histogram puts a few values beside an edge in the other bin
    )
    for name, file in ("1,000,000 int32 keys", "keys1000000.npy"), ("wide int64", "ids.npy"):
        yield add(
            f"unique with counts, {name}",
            f"eval 'v, n = unique(x, return_counts=True)' {file} -o v=out.npy -o n=out2.npy",
            numpy(f"v, n = np.unique_counts(load('{file}')); save('out.npy', v); save('out2.npy', n)"),
        )
