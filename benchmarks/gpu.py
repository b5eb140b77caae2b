"""Jobs on a GPU, each beside a plain CuPy script, a PyTorch one, and our own path on the CPU."""

import re

from benchmarks.harness import Job, cupy, torch

HEAVY = "sin(x) ** 2 * exp(-abs(x)) + log1p(x * x) * tanh(x) - arctan(x) * cos(3 * x)"
NEAREST = """q, x = load('queries.npy'), load('rows.npy')
save('out.npy', np.concatenate([TOP for s in range(0, len(q), 256)]))"""


def gpu(options, stack):
    rows = int(1_400_001 * options.scale)
    inputs = {
        "rows.npy": f"np.save(name, draw(({rows}, 384)))",
        "wide.npy": f"np.save(name, draw(({rows // 11}, 4096)))",
        "queries.npy": "np.save(name, draw((8192, 384)))",
        "weights.npy": "np.save(name, draw((4096, 4096)))",
        "clusters.npy": f"np.save(name, rng.integers(0, 100, {rows}))",
    }

    def add(name, command, in_cupy, in_torch, tolerance=0):
        used = {file: script for file, script in inputs.items() if file in re.split("[ =]", command)}
        line, peers = f"tensorcli {command} -o out.npy --device", cupy(in_cupy) | torch(in_torch, "cuda")
        return Job(name, f"{line} cuda", peers, used, tolerance, on_cpu=f"{line} cpu")

    def of_x(file, result):
        return f"x = load('{file}')\nsave('out.npy', {result})"

    yield add("sort of rows", "sort wide.npy", of_x("wide.npy", "np.sort(x)"), of_x("wide.npy", "x.sort().values"))
    yield add(
        "argsort of rows",
        "eval 'argsort(x)' wide.npy",
        of_x("wide.npy", "np.argsort(x)"),
        of_x("wide.npy", "x.argsort(stable=True)"),
    )
    yield add(
        "flat sort",
        "sort wide.npy --flat",
        of_x("wide.npy", "np.sort(x, None)"),
        of_x("wide.npy", "x.ravel().sort().values"),
    )
    yield add(
        "top 10 of 8,192 queries",
        "sort -e 'q @ x.T' q=queries.npy x=rows.npy --top 10",
        NEAREST.replace("TOP", "np.sort(np.partition(q[s : s + 256] @ x.T, -10)[:, -10:])[:, ::-1]"),
        NEAREST.replace("TOP", "(q[s : s + 256] @ x.T).topk(10).values").replace("np.concatenate", "torch.cat"),
        1e-5,
    )
    product = of_x("wide.npy", "x @ load('weights.npy')")
    yield add("product", "eval 'x @ w' x=wide.npy w=weights.npy", product, product, 1e-5)
    yield add(
        "heavy expression",
        f"eval '{HEAVY}' wide.npy",
        *(
            f"from {it} import sin, exp, log1p, tanh, arctan, cos\n{of_x('wide.npy', HEAVY)}"
            for it in ("cupy", "torch")
        ),
        1e-5,
    )
    yield add(
        "power spectra of rows",
        "eval 'abs(rfft(x))' wide.npy",
        of_x("wide.npy", "abs(np.fft.rfft(x))"),
        of_x("wide.npy", "torch.fft.rfft(x).abs()"),
        1e-5,
    )
    yield add(
        "sums of 100 groups of rows",
        "eval 'sum(x, 0, by=k)' x=rows.npy k=clusters.npy",
        "s = np.zeros((100, 384), 'f4'); np.add.at(s, load('clusters.npy'), load('rows.npy')); save('out.npy', s)",
        of_x("rows.npy", "x.new_zeros(100, 384).index_add_(0, load('clusters.npy'), x)"),
        1e-3,
    )
