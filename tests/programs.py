"""Programs that mean the same to NumPy and to tensorcli, and seeded inputs for them.

`a` and `b` are m x n, `t` is m x n x k, `w` is n x k, `s` a stack of n x n, `u` has length m, and `v` length n.
`i` and `j` are indices of rows and of columns, `keep` is a mask of rows, and `g` and `h` are keys of each.
"""

import numpy as np
from support import pick

PRODUCTS = """
a @ w | a @ b.T | a.T @ a | a.T @ b | a @ v | u @ a | v @ v | t @ w.T | s @ w | a @ s | s @ s | v @ s | (a @ w).T @ b
matmul(a[None], s[:, None]) | dot(a, w) | dot(t, w.T) | dot(a, s) | dot(2, a) | inner(a, b) | inner(v, a) | outer(u, a)
vecdot(a, b) | vecdot(a, v) | vecdot(a, b, axis=0) | tensordot(t, a, ((0, 1), (0, 1))) | tensordot(t, w)
tensordot(u, v, 0) | tensordot(a, t, (1, 1)) | einsum('ij,jk', a, w) | einsum('ij,ij->i', a, b)
einsum('ijk,jk->ki', t, w) | einsum('...ii', s) | einsum('ij,kj,kl->il', a, b, a) | einsum('bii->bi', s)
einsum('...j,jk->k...', a, w) | einsum('ijk->kj', t) | einsum('ij,ij', a, b[:1]) | einsum('i,j,k', u, v, w[0])
einsum('ijk,ijl->ikl', t, t) | einsum('ijk,ljm->imlk', t, t) | max(a @ b.T, axis=1) | sum(a @ w) | (a @ b.T)[::-2, 1::3]
(a * 2 + b) @ (w - 1) | sort(a @ b.T)[:, -2:] | (a @ w) @ w.T | y = a @ w; y - y.max(axis=0) | trace(a @ b.T)
trace(s, 1, 1, 2) | diagonal(t, -1, 2, 0) | diag(a, 1) | diag(v, -2) | tril(a) | triu(t, 1) | tril(v, -1) | eye(4, 6, 1)
eye(3, dtype=int8) | cov(a) | cov(a, rowvar=False) | cov(a, b, ddof=0) | cov(u)
cov(a, fweights=h * 0 + 2, aweights=abs(h) + 1) | cov(a, bias=True) | corrcoef(a + arange(a.shape[1]) * 99)
"""
INDEXING = """
a[i] | a[:, j] | a[i, j[0]] | a[i[:, None], j] | a[i[:2], j[:2]] | a[ix_(i, j)] | a[ix_(keep, j)] | a[[0, -1, 0]]
a[[]] | t[i, :, 0] | t[0, :, j * 0] | t[:, j[:2], [0, -1]] | t[i[:2], ..., [0, 0]] | t[..., [[0], [-1]]]
t[i[0], 1:, None] | t[keep, 0] | t[keep, :, -1] | t[a > 0] | t[None, keep][:, ::-1] | t[keep, [0]] | a[nonzero(a > b)]
a[where(keep)] | a[argsort(u, stable=True)] | a[argmax(u)] | u[i][::-2] | v[h * 0] | (a + b)[i][:, j] | a.T[j]
sort(a, axis=0)[i] | sort(a)[i, 1:] | u[ravel(t > 0) * 1] | a[:, j][keep] | t[:, j, None, 0]
a[array([[0, 1], [1, 0]])] | take(a, i) | take(t, j, 1) | take(a, i * 3, 0, mode='wrap')
take(a, j * 9, -1, mode='clip') | compress(keep, a, 0) | compress(keep[:2], a) | flatnonzero(a) | nonzero(t)
argwhere(a > 0) | choose(h % 3, [a, b, v]) | int64(a).item(1) | float64(a).item(1, 0) | unravel_index(abs(i), t.shape)
unravel_index(abs(i), a.shape, order='F') | ravel_multi_index((abs(i) % 2, 1), (2, 3))
ravel_multi_index([i, i], (3, 2), mode='wrap', order='F') | lexsort((u, g)) | lexsort((a, b), axis=0) | lexsort(a)
a[a > 0] = 0; a | a[keep] = v; a | a[keep] = b[keep]; a | a[a > b] = b[a > b]; a | a[:, v > 0] = u[:, None]; a
a[i] = 1; a | a[i] = b[i] + arange(len(i))[:, None] % 2; a | a[:, j] = u[:, None]; a | a[i[:2], j[:2]] = [1, 2]; a
a[1:3] += 1; a | a[::-2, 1::2] = b[::-2, 1::2]; a | a[0] = v; a[::3] | a[-1, -1] = 7; a | a[...] = v; a | a[5:2] = 1; a
a[i] += 1; a | a[a > 1] *= 2; a | a[keep] -= v; a | t[0, :, j * 0] = v; t | t[a > 0] = w[0]; t | t[:, None, 1] = 3; t
a[ix_(i, j)] = 5; a | a[1:-1, 1:-1] = b[2:, :-2]; a[1::2, ::3] | u[[0, 0]] = [1, 2]; u | t[keep, 1] = w[0]; t
"""
SETS = """
unique(a) | unique(a, True, True, True) | unique(g, return_inverse=True, return_counts=True)
unique(a > 0, return_counts=True) | unique(g * 100000, return_counts=True) | unique(a > 0, True, True, True, axis=0)
unique(t[i], axis=0) | unique(t % 2, axis=1) | unique(a[:0], return_counts=True) | unique_all(u)
sort(unique_values(a)) | unique_counts(g) | unique_inverse(a) | isin(a, v) | isin(g, [1, 3], invert=True) | isin(a, [])
searchsorted(sort(u), a) | searchsorted(sort(ravel(t)), a, 'right') | searchsorted(u, v, sorter=argsort(u))
searchsorted(sort(v), 1) | digitize(a, [-2, 0, 1.5]) | digitize(a, [3, 1, 0], True) | bincount(abs(g))
bincount(abs(g), minlength=50) | bincount(abs(i), float64(i) / 2) | bincount(keep) | bincount(abs(g) * 999)
histogram(a) | histogram(t, 7, (-2, 3)) | histogram(a, [-1, 0, 0.5, 2]) | histogram(g, [0, 1, 3]) | histogram(a * 0, 3)
histogram(a, 4, weights=float64(b)) | histogram(a, 3, density=True) | interp(a, arange(len(v)) - 2.0, v)
interp(u, [-1, 0.5], [1, 2], -7, 7) | array_equal(a, b) | array_equal(a, a) | array_equal(a, v) | average(a)
average(a, 0, abs(g) + 1) | average(t, (1, 0), abs(float64(a.T)) + 1) | average(a, 1, abs(h) + 1.0, True)
"""
JOINS = """
concat([a, b[:1]]) | vstack([a, v]) | hstack([u, v]) | hstack((a, b)) | dstack([a, b]) | column_stack([u, a, u])
append(a, v) | append(a, b, 1) | stack([a.sum(1), b.max(1)], 1) | array([u, u]) | roll(a, 2) | roll(t, (1, -2), (0, 1))
roll(a, 7, 1) | tile(a, 2) | tile(v, (2, 20)) | tile(a[:1], (3, 0)) | repeat(a, 2) | repeat(a, 3, 0)
repeat(a, abs(h), 1) | repeat(u, [2]) | pad(a, 1) | pad(a, ((0, 2), (1, 0)), constant_values=3)
pad(v, (9, 11), 'reflect') | pad(a, 7, 'symmetric') | pad(a, (1, 2), 'edge') | pad(t, 4, 'wrap') | delete(a, 1, 0)
delete(a, j, 1) | delete(a, keep, 0) | delete(a, [0, 2]) | insert(a, 1, v, 0) | insert(a, 1, u, 1)
insert(u, abs(i), 5) | insert(a, [0, -1], v, 0) | insert(v, [1], [7, 8]) | flipud(a) | fliplr(t) | rot90(a)
rot90(t, 3, (2, 0)) | rot90(a, 2) | atleast_1d(a[0, 0]) | atleast_2d(u, a) | atleast_3d(u) | atleast_3d(a)
unstack(a[:3], axis=0) | matrix_transpose(t) | t.mT | permute_dims(t, (2, 0, 1)) | moveaxis(t, (0, 1), (2, 0))
expand_dims(a, (0, 3)) | broadcast_arrays(a, v) | meshgrid(u, v) | meshgrid(u, v, i, indexing='ij', sparse=True)
copy(a) | indices((2, 3)) | indices((2, 3), sparse=True) | linspace(0, 1, 7) | linspace(v, 9, 4, False, axis=1)
linspace(2, 3, 1) | linspace(-3, 9, 5, dtype=int32) | logspace(0, 2, 5) | hanning(8) | hanning(1) | array(shape(t))
size(a, 1) + ndim(t) | float32(a).view(int32) | int32(a).view(uint8) | int16(t[..., :1] * [1, 1]).view(int32)
frexp(float64(a)) | modf(float32(a) / 4) | divmod(a, 3) | isreal(a * 1j) | iscomplex(a + 1j * b)
cumulative_sum(a, axis=1, include_initial=True) | cumulative_prod(h % 2 + 1) | bitwise_invert(g)
bitwise_left_shift(g, 2) | bitwise_right_shift(g, 1) | top_k(a, 2, axis=0)[0]
"""
NEIGHBOURS = """
diff(a) | diff(t, 2, 0) | diff(a > 0) | diff(a, prepend=0, append=b) | a[2:] + a[:-2] - a[1:-1]
a[::-1][1:] - a[::-1][:-1] | y = a[1:, 1:] + a[:-1, 1:] + a[1:, :-1]; y[1:, :-1] - y[:-1, 1:]
y = diff(a, axis=0); concat([y, y])[::3] | y = sort(a, axis=0); y[1:] - y[:-1] | y = a.sum(1); y[2:] * y[:-2]
a[2::2][: len(a) // 2 - 1] + a[::2][: len(a) // 2 - 1]
a = roll(a, 1, 0) + roll(a, -1, 1); a = roll(a, 1, 0) - roll(a, 1, 1); a = roll(a, 2) + roll(a, -1, 0); roll(a, 1) + a
gradient(a) | gradient(u, 0.5) | gradient(t, arange(len(t)) ** 2, axis=0, edge_order=2)
gradient(gradient(a, axis=0), axis=1)[::2] | convolve(u, v) | convolve(v, u, 'same')
convolve(ravel(t), [1, 2, 1], 'valid') | convolve(ravel(a), v, 'same')[::-3] | sliding_window_view(a, 2, 0)
sliding_window_view(a, (2, 3))[::2, :, :, ::2] | sliding_window_view(ravel(t), 7).sum(-1)
sliding_window_view(a, (3, 2)).max((2, 3)) | sliding_window_view(a, (3, 2)).mean(-1)
sliding_window_view(a, 3, 1).sum(0) | median(sliding_window_view(a, 3, 0), axis=-1) | sliding_window_view(u, 3) @ w[:3]
sliding_window_view(a, (2, 2)).sum(2)
"""
TRANSFORMS = """
fft.fft(a) | fft.ifft(t, 5, 0, 'ortho') | fft.rfft(a, axis=0) | fft.irfft(a + 1j * b) | fft.irfft(a, 7, 0, 'forward')
fft.fft2(t) | fft.ifft2(a, (3, 9)) | fft.fftn(t) | fft.ifftn(t, axes=(2, 0)) | fft.rfft2(a) | fft.rfftn(t)
fft.irfft2(a) | fft.irfftn(t[..., :2] * [1, 2]) | fft.fftfreq(7, 0.5) | fft.rfftfreq(8) | fft.fftshift(a)
fft.ifftshift(t, 1) | linalg.det(s) | linalg.svdvals(t) | linalg.inv(s + 99 * eye(len(v)))
linalg.solve(s + 99 * eye(len(v)), v) | linalg.solve(s[0] + 99 * eye(len(v)), s) | linalg.eigh(s)
linalg.eigvalsh(s, 'U') | linalg.svd(t) | linalg.svd(a, False) | linalg.qr(t) | linalg.qr(a, 'complete')
linalg.qr(a, 'r') | linalg.slogdet(s + 99 * eye(len(v))) | linalg.cholesky(s @ s.mT + eye(len(v)))
linalg.pinv(a + 99 * eye(len(u), len(v)))
"""
KINDS = {
    kind: [program.strip() for line in text.strip().splitlines() for program in line.split(" | ")]
    for kind, text in {
        "products": PRODUCTS,
        "indexing": INDEXING,
        "sets": SETS,
        "joins": JOINS,
        "neighbours": NEIGHBOURS,
        "transforms": TRANSFORMS,
    }.items()
}


def inputs(rng, dtype):
    """Small whole numbers and halves, so that sums are exact whatever their order, and nothing overflows."""
    m, n, k = pick(rng, [3, 4, 7, 23]), pick(rng, [3, 4, 6, 11]), pick(rng, [1, 2, 3, 5])
    shapes = {"a": (m, n), "b": (m, n), "t": (m, n, k), "w": (n, k), "s": (k, n, n), "u": (m,), "v": (n,)}
    density = pick(rng, [0.3, 1])

    def values(shape):
        whole = rng.integers(-4, 5, shape) * (rng.random(shape) < density)
        return (whole / 2 if np.dtype(dtype).kind == "f" else whole).astype(dtype)

    return {name: values(shape) for name, shape in shapes.items()} | {
        "i": rng.integers(1 - m, m, pick(rng, [2, 5, 40])).astype(pick(rng, ["int64", "int32"])),
        "j": rng.integers(-n, n, pick(rng, [2, 5, 20])),
        "keep": rng.random(m) < 0.6,
        "g": rng.integers(-2, 4, m),
        "h": rng.integers(-1, 3, n),
    }


def by_numpy(program, variables):
    """Its last value, as a tuple."""
    names = vars(np) | {"fft": np.fft, "linalg": np.linalg, "len": len}
    names |= {"sliding_window_view": np.lib.stride_tricks.sliding_window_view}
    names |= {name: array.copy() for name, array in variables.items()}
    *steps, last = program.split("; ")
    with np.errstate(all="ignore"):
        exec("\n".join(steps), names)
        result = eval(last, names)
    return tuple(map(np.asarray, result if isinstance(result, tuple) else [result]))
