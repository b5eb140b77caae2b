"""Rows of float32 and streams of tokens, beside NumPy, PyTorch and FAISS."""

from benchmarks.algebra import optional
from benchmarks.harness import numpy, torch

UNIT = "x = draw(({rows}, {width})); x /= np.linalg.norm(x, axis=1, keepdims=True)\n"
NEAR = """x = load('sample.npy')
found = (np.argwhere(x[s : s + 1000] @ x[s:].T > 0.99) + s for s in range(0, len(x), 1000))
pairs = np.concatenate([*found]); save('out.npy', pairs[pairs[:, 0] < pairs[:, 1]])"""


def inputs(scale, draws):
    width = draws.choice([256, 384, 768])
    rows, few = max(100, int(scale * 2**28 / width)), max(100, int(scale**0.5 * 20_000))
    return {
        "x.npy": UNIT.format(rows=rows, width=width) + "np.save(name, x * np.linspace(1, 2, x.shape[1], dtype='f4'))",
        "sample.npy": UNIT.format(rows=few, width=width)
        + "x[::97] = x[rng.integers(0, len(x), len(x[::97]))]\nnp.save(name, x)",
        "q.npy": f"np.save(name, draw((300, {width})))",
        "truth.npy": f"np.save(name, rng.integers(0, {rows}, (300, 100)))",
        "cluster.npy": f"np.save(name, rng.integers(0, {draws.randrange(50, 500)}, {rows}))",
        "order.npy": f"np.save(name, rng.permutation({rows}))",
        "tokens.npy": f"np.save(name, (rng.pareto(0.3, {max(100, int(scale * 2**28))}) % 50257).astype('u2'))",
    }


def nearest(result):
    """`result` is of their `scores` and `places`."""
    start, end = "q, x = load('q.npy'), load('x.npy')\nscores, places = ", f"\nsave('out.npy', {result})"
    in_faiss = optional("faiss", "FAISS", f"{start}faiss.knn(q, x, 10, faiss.METRIC_INNER_PRODUCT){end}")
    return numpy(f"{start}np.top_k(q @ x.T, 10){end}") | in_faiss


def jobs():
    in_torch = torch("save('out.npy', (load('q.npy') @ load('x.npy').T).topk(10).values)")
    yield "nearest neighbours", "sort -e 'q @ x.T' q.npy x.npy --top 10 -o out.npy", nearest("scores") | in_torch, 1e-5
    yield (
        "recall",
        "eval 'mean(any(top_k(q @ x.T, 10)[1][..., None] == truth[:, None], -1))' q.npy x.npy truth.npy -o out.npy",
        nearest("(places[..., None] == load('truth.npy')[:, None]).any(-1).mean()"),
        1e-6,
    )
    yield "near duplicates", "where -e 'triu(x @ x.T > 0.99, 1)' sample.npy -o out.npy", numpy(NEAR), 0
    start = "x, k = load('x.npy'), load('cluster.npy')\n"
    members = "sparse.csr_array((np.ones(len(k), 'f4'), (k, np.arange(len(k)))))"
    yield (
        "cluster means",
        "eval 'mean(x, 0, by=cluster)' x.npy cluster.npy -o out.npy",
        numpy(f"{start}save('out.npy', {members} @ x / np.bincount(k)[:, None])", "SciPy", "from scipy import sparse")
        | torch(
            f"{start}save('out.npy', x.new_zeros(k.max() + 1, x.shape[1]).index_add_(0, k, x) / k.bincount()[:, None])"
        ),
        1e-3,
    )
    projected = "c = x - mean(x, 0); abs(c @ eigh(c.T @ c)[1][:, -8:])"
    yield (
        "PCA",
        f"eval '{projected}' x.npy -o out.npy",
        numpy("x = load('x.npy'); x -= x.mean(0); save('out.npy', abs(x @ np.linalg.eigh(x.T @ x)[1][:, -8:]))"),
        1e-2,
    )
    split = "x, order = load('x.npy'), load('order.npy'); n = len(x) // 10\n"
    split += "save('out.npy', x[order[n:]]); save('out2.npy', x[order[:n]])"
    yield (
        "shuffled split",
        "eval 'n = len(x) // 10; a = x[order[n:]]; b = x[order[:n]]' x.npy order.npy -o a=out.npy -o b=out2.npy",
        numpy(split) | torch(split),
        0,
    )
    counted = "t = load('tokens.npy'); parts = (t[s : s + 2**22] for s in range(0, len(t), 2**22))\n"
    counted += "save('out.npy', sum(np.bincount(part, minlength=50257) for part in parts))"
    yield "token counts", "eval 'bincount(x, minlength=50257)' tokens.npy -o out.npy", numpy(counted), 0
