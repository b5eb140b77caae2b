"""Sparse counts in `.h5ad`, beside anndata with SciPy."""

from benchmarks.harness import python

CELLS = """import anndata, pandas as pd
from scipy import sparse
part = sparse.csr_matrix(draw(({rows}, {genes}), kind="few-valued", density={density}))
obs = pd.DataFrame({{"leiden": pd.Categorical(rng.integers(0, 30, {parts} * {rows}).astype(str))}})
obs["mito"], obs.index = rng.random(len(obs)), [f"{{name[:-5]}}-{{n}}" for n in range(len(obs))]
var = pd.DataFrame(index=[f"gene{{n}}" for n in range({genes})])
anndata.AnnData(sparse.vstack([part] * {parts}), obs, var).write_h5ad(name)"""
START = "import anndata, numpy as np\nfrom scipy import sparse\n"
NORMALISE = """a = a[a.obs.mito.values < 0.8].copy()
a.X.data *= np.repeat(1e4 / np.asarray(a.X.sum(1)).ravel(), np.diff(a.X.indptr))
np.log1p(a.X.data, out=a.X.data)
a.write_h5ad('out.h5ad')"""
DISPERSION = """mean, square = (np.bincount(a.X.indices, it) / a.n_obs for it in (a.X.data, a.X.data**2))
np.save('out.npy', -np.sort((mean**2 - square) / mean)[:200])"""
BY_CLUSTER = """codes = a.obs.leiden.cat.codes.values
members = sparse.csr_matrix((np.ones(len(codes), 'f4'), (codes, np.arange(len(codes)))))
np.save('out.npy', (members @ {}).toarray() / np.bincount(codes)[:, None])"""
JOIN = "anndata.concat([anndata.read_h5ad(f'sample{n}.h5ad') for n in range(4)]).write_h5ad('out.h5ad')"


def inputs(scale, draws):
    genes = draws.choice([2000, 8000, 20000])
    sizes = {"genes": genes, "density": (density := 0.06), "rows": max(2, int(scale * 130e6 / 48 / density / genes))}
    samples = {f"sample{number}.h5ad": CELLS.format(parts=12, **sizes) for number in range(4)}
    return samples | {"cells.h5ad": CELLS.format(parts=48, **sizes)}


def script(source):
    return {"anndata": python(f"{START}a = anndata.read_h5ad('cells.h5ad')\n{source}")}


def jobs():
    yield (
        "filter cells",
        """eval 'n = count_nonzero(x, "var"); x[(n > median(n)) & (x.obs.mito < 0.8)]' cells.h5ad -o out.h5ad""",
        script("n = a.X.getnnz(1); a[(n > np.median(n)) & (a.obs.mito.values < 0.8)].write_h5ad('out.h5ad')"),
        0,
    )
    yield (
        "filter genes",
        """eval 'n = count_nonzero(x, "obs"); x[:, n > median(n)]' cells.h5ad -o out.h5ad""",
        script("n = a.X.getnnz(0); a[:, n > np.median(n)].write_h5ad('out.h5ad')"),
        0,
    )
    normalised = 'y = x[x.obs.mito < 0.8]; log1p(y * (1e4 / sum(y, "var")))'
    yield "filter and normalise", f"eval '{normalised}' cells.h5ad -o out.h5ad", script(NORMALISE), 1e-4
    dispersion = 'var(x, "obs") / mean(x, "obs")'
    yield "variable genes", f"sort -e '{dispersion}' cells.h5ad --top 200 -o out.npy", script(DISPERSION), 1e-4
    for name, ours, theirs in (("means", "x", "a.X"), ("share that express", "x > 0", "(a.X > 0)")):
        command = f"""eval 'mean({ours}, "obs", by=x.obs.leiden)' cells.h5ad -o out.npy"""
        yield f"{name} by cluster", command, script(BY_CLUSTER.format(theirs)), 1e-3
    yield "join samples", "concat 'sample*.h5ad' -o out.h5ad", {"anndata": python(START + JOIN)}, 0
