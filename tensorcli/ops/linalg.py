"""LAPACK on each matrix of a stack. The stack may have any size, and a matrix must fit in memory."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcli.core import blas, dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import FLOAT64
from tensorcli.core.errors import Error, Misfit
from tensorcli.core.regions import Shape, whole
from tensorcli.core.tensor import InMemory
from tensorcli.ir import graph
from tensorcli.ir.graph import Node, Source
from tensorcli.ir.jobs import Blocks, Job, OnBlocks, Work
from tensorcli.ir.later import awaited
from tensorcli.ir.operation import Planning
from tensorcli.ir.temporary import Temporary
from tensorcli.ir.value import Value, as_result, describe, typed
from tensorcli.kernels.elementwise import ElementError
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_flag
from tensorcli.ops.concat import concatenate
from tensorcli.ops.elementwise import missing
from tensorcli.ops.elementwise.arithmetic import apply, logical_not

type Solver = Callable[[Array], Any]

# How many times their own size a matrix and its results take: NumPy computes in 64 bits, on copies.
WORKING_COPIES = 4


def _matrices(a: Any, name: str, square: bool = True, finite: bool = False) -> Value:
    value = missing.refused(as_result(a), name)
    if len(value.shape) < 2:
        raise Error(f"{name} needs a matrix or a stack of them, and the shape is {value.shape}")
    if square and value.shape[-1] != value.shape[-2]:
        raise Misfit(f"{name} needs square matrices, and the shape is {value.shape}")
    if finite:  # LAPACK may never end otherwise
        value = value.failing(
            logical_not(apply("isfinite", None, value)).node, f"{name} cannot take the {{value}}{{at}}", value.node
        )
    return typed(graph.cast(value.checked(), FLOAT64 if value.is_integer else dtypes.widened(value.dtype)))


def _solved(solver: Solver, value: Value, shapes: Sequence[Shape], trial: Shape = (1, 1)) -> Any:
    """`shapes` are those of its results for one matrix. A matrix of ones of the shape `trial` shows their dtypes."""
    stack, types = value.shape[:-2], [it.dtype for it in _several(solver(np.ones(trial, value.dtype)))]
    if not value.node.size:
        nodes: list[Node] = [Source(InMemory(it)) for it in _several(solver(np.empty(value.shape, value.dtype)))]
    else:
        like = [graph.zeros((*stack, *shape), dtype) for shape, dtype in zip(shapes, types, strict=True)]
        nodes = awaited(Solve(solver, value.node, like), like)
    return tuple(map(typed, nodes)) if len(nodes) > 1 else typed(nodes[0])


def _several(results: Any) -> list[Array]:
    return [*map(np.asarray, results if isinstance(results, tuple) else [results])]


class Solve(Job[list[Node]]):
    reason = "to work on whole matrices"

    def __init__(self, solver: Solver, node: Node, like: list[Node]) -> None:
        super().__init__(node)
        self._solver, self._like = solver, like

    def on_blocks(self, plan: Planning) -> Work:
        (node,), count = self.nodes, prod(self.nodes[0].shape[:-2])
        elements = sum(it.size for it in (node, *self._like)) // count
        plan.budget.require(
            elements * WORKING_COPIES * np.result_type(node.dtype, FLOAT64).itemsize,
            f"one matrix of shape {node.shape[-2:]}",
        )
        stores = [plan.temporary(it.shape, it.dtype) for it in self._like]
        span = (1,) * (len(node.shape) - 2) + node.shape[-2:]
        return OnBlocks(partial(_solve_blocks, self._solver, stores), span=span, outcome=[*map(Source, stores)])


def _solve_blocks(solver: Solver, stores: Sequence[Temporary], blocks: Blocks) -> None:
    for region, (block,) in blocks:
        stack = region[:-2]
        with blas.one_thread():
            try:
                results = _several(solver(block))
            except np.linalg.LinAlgError:
                for local in np.ndindex(block.shape[:-2]):
                    _name_the_culprit(solver, block[local], [axis[at] for axis, at in zip(stack, local, strict=True)])
                raise
        for store, result in zip(stores, results, strict=True):
            store.write((*stack, *whole(store.shape[len(stack) :])), result)


def _name_the_culprit(solver: Solver, matrix: Array, position: list[int]) -> None:
    try:
        solver(matrix)
    except np.linalg.LinAlgError as error:
        state = (
            "is singular"
            if "Singular" in str(error)
            else "is not positive definite"
            if "definite" in str(error)
            else "has no result: LAPACK did not converge"
        )
        raise ElementError(f"the matrix{{at}} {state}", "", "", position) from None


def inv(a: Any) -> Any:
    value = _matrices(a, "inv")
    return _solved(np.linalg.inv, value, [value.shape[-2:]])


def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    value = _matrices(a, "cholesky")
    return _solved(partial(np.linalg.cholesky, upper=as_flag(upper, "upper")), value, [value.shape[-2:]])


def pinv(a: Any) -> Any:
    value = _matrices(a, "pinv", square=False, finite=True)
    return _solved(np.linalg.pinv, value, [value.shape[-2:][::-1]])


def det(a: Any) -> Any:
    return _solved(np.linalg.det, _matrices(a, "det"), [()])


def slogdet(a: Any) -> Any:
    return _solved(np.linalg.slogdet, _matrices(a, "slogdet"), [(), ()])


def solve(a: Any, b: Any) -> Any:
    is_vector, left = len(as_result(b).shape) == 1, _matrices(a, "solve")
    right = _matrices(shaping.expand_dims(b, 1) if is_vector else b, "solve", square=False)
    try:
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        both = concatenate(tuple(shaping.broadcast_to(it, (*stack, *it.shape[-2:])) for it in (left, right)), -1)
    except ValueError, Misfit:
        raise Misfit(f"matrices of shape {left.shape} do not fit a right side of shape {as_result(b).shape}") from None
    result = _solved(_solve_side_by_side, both, [right.shape[-2:]], trial=(1, 2))
    return shaping.sliced(result, (..., 0)) if is_vector else result


def _solve_side_by_side(both: Array) -> Array:
    return np.linalg.solve(both[..., : both.shape[-2]], both[..., both.shape[-2] :])


def eigen(vectors: bool, a: Any, UPLO: Any = "L") -> Any:
    """`eigh` or `eigvalsh`."""
    if UPLO not in ("L", "U"):
        raise Error(f"UPLO must be 'L' or 'U', not {describe(UPLO)}")
    value = _matrices(a, "eigh", finite=True)
    solver: Solver = partial(np.linalg.eigh, UPLO=UPLO) if vectors else partial(np.linalg.eigvalsh, UPLO=UPLO)
    return _solved(solver, value, [value.shape[-1:], value.shape[-2:]][: 1 + vectors])


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    value, is_full = _matrices(a, "svd", square=False, finite=True), as_flag(full_matrices, "full_matrices")
    (rows, cols), rank = value.shape[-2:], min(value.shape[-2:])
    if not as_flag(compute_uv, "compute_uv"):
        return _solved(np.linalg.svdvals, value, [(rank,)])
    shapes = [(rows, rows if is_full else rank), (rank,), (cols if is_full else rank, cols)]
    return _solved(partial(np.linalg.svd, full_matrices=is_full), value, shapes)


def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise Error(f"mode must be 'reduced', 'complete' or 'r', not {describe(mode)}")
    value = _matrices(a, "qr", square=False)
    (rows, cols), rank = value.shape[-2:], value.shape[-2] if mode == "complete" else min(value.shape[-2:])
    return _solved(partial(np.linalg.qr, mode=mode), value, [(rows, rank), (rank, cols)][mode == "r" :])
