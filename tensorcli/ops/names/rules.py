"""How each function maps the axes of its operands. The result of one without a rule has no names."""

from collections.abc import Callable
from functools import partial
from inspect import BoundArguments
from string import ascii_letters
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error, listing
from tensorcli.core.names import Column, Names
from tensorcli.ir import graph
from tensorcli.ir.later import call, changed, contents
from tensorcli.ir.value import Labels, Value, as_result, names_of, typed
from tensorcli.ops import shaping
from tensorcli.ops.arguments import as_axes, as_axis, as_flag, as_integer
from tensorcli.ops.names import joining, labels, pairing, selecting

AXIS_PARAMETERS = ("axis", "axes", "axis1", "axis2", "source", "destination", "order")
CASTS = "astype float16 float32 float64 bfloat16 float"
# What these give is in the units of their operands, if those agree. A bare number is in no units, as in `x - 273.15`.
KEEP_UNITS = "absolute negative positive round rint floor ceil trunc clip nan_to_num minimum maximum fmin fmax where"
KEEP_UNITS += " mean min max median quantile percentile std ptp average sort top_k diff"


class Call:
    """A call whose axes are numbers by now. Its subject is its first tensor."""

    def __init__(self, name: str, function: Callable[..., Any], bound: BoundArguments, by: Any = None) -> None:
        self.name, self._function, self._bound, self.by = name, function, bound, by
        self.given = bound.arguments
        self.key = "a" if name == "compress" else next(iter(self.given), "")
        names = names_of(self.given.get(self.key))
        self.names_axes = any(isinstance(it, str) for it in contents([*self.given.values()]))
        for key in self.given.keys() & AXIS_PARAMETERS if RULES.get(name) is not _joining else ():
            self.given[key] = (
                pairing.axis_of(names, self.given[key]) if key != "order" or name == "transpose" else self.given[key]
            )

    def __getitem__(self, key: str) -> Any:
        return self.given[key] if key in self.given else self._bound.signature.parameters[key].default

    def get(self, key: str, absent: Any = None) -> Any:
        return self[key] if key in self._bound.signature.parameters else absent

    @property
    def subject(self) -> Value:
        return as_result(self[self.key])

    @property
    def names(self) -> Names:
        names = self.subject.names or Names((None,) * len(self.subject.shape))
        return names.keeping(*["units"] * (self.name.removeprefix("nan") in KEEP_UNITS.split()))

    def run(self, **changes: Any) -> Any:
        by = changes.pop("by", self.by)
        arguments = {
            key: changes.get(key, self.given.get(key))
            for key in self._bound.signature.parameters
            if key in changes or key in self.given
        }
        bound = BoundArguments(self._bound.signature, arguments)
        return self._function(bound.args, bound.kwargs | ({} if by is None else {"by": by}))

    def naming(self, result: Any, names: Callable[[Value], Names | None]) -> Any:
        """Each of the tensors in a result gets its names, once its shape is known."""

        def named(part: Any) -> Any:
            own = names(part) if isinstance(part, Value) and part.shape else None
            return part.named(own if own and any(own.axes) else None) if isinstance(part, Value) else part

        return (
            tuple(call(named, it) for it in result)
            if type(result) is tuple
            else call(lambda it: changed(it, named), result)
        )


def apply(name: str, function: Callable[..., Any], bound: BoundArguments, by: Any, kind: str) -> Any:
    """`function` takes the positional and the named arguments."""
    operands = [*bound.arguments.values()]
    if name in labels.COMPARISONS and any(isinstance(it, Labels) for it in operands):
        return labels.compared(name, *operands)
    if name == "isin" and isinstance(operands[0], Labels):
        return labels.is_among(operands[0], operands[1], as_flag(bound.arguments.get("invert", False), "invert"))
    if name == "len" and isinstance(operands[0], Labels):
        return len(operands[0].column.values)
    return RULES.get(name, KINDS.get(kind, Call.run))(Call(name, function, bound, by))


def _element_wise(it: Call) -> Any:
    if it.name == "where" and len(it.given) == 1:
        return it.run()
    is_listed = any(isinstance(own, tuple) for own in it.given.values()) and it.name != "choose"
    given, tensors = pairing.with_tensors(it.given, pairing.by_position if is_listed else pairing.broadcast)
    if not any(tensor.names for tensor in tensors) or it.name in ("allclose", "view"):
        return it.run(**given)
    carriers = [own for own in contents([*given.values()][it.name == "where" :]) if isinstance(own, Value)]
    units = {own.names.attributes.get("units") if own.names else None for own in carriers if own.shape}
    is_sum = it.name in ("add", "subtract") and sum(bool(own.shape) for own in carriers) == 2
    keeps_units = len(units) == 1 and (is_sum or it.name in KEEP_UNITS.split()) and " since " not in str(units)

    def names(result: Value) -> Names:
        found = pairing.merged(tensors, result.shape)
        return found if it.name in CASTS.split() else found.keeping(*["units"] * (keeps_units and None not in units))

    return it.naming(it.run(**given), names)


def _reduction(it: Call) -> Any:
    if isinstance(it[it.key], tuple):
        return it.run()
    value, names, changes = it.subject, it.names, dict[str, Any]()
    axes, rank = sorted(as_axes(it["axis"], value.shape)), len(value.shape)

    def along(other: Value, axes: list[int]) -> Value:
        """What has a number for each position of some axes, in our order."""
        own = [names.axes[axis] for axis in axes]
        if other.names and {*other.names.axes} == {*own} and pairing.goes_by_name([value, other]):
            other = pairing.turned_to(other, own)
        elif other.names and other.names.is_of_labels and {*other.names.axes} <= {*names.axes} - {*own}:
            raise Error(
                f"what goes along {pairing.outline(other)} cannot weigh or group the axis {listing(map(str, own))}"
            )
        roles = axes if len(other.shape) == len(axes) else [None] * len(other.shape)
        return pairing.aligned([value, other], [range(rank), roles])[1]

    if isinstance(weights := it.get("weights"), Value) and weights.names and weights.shape:
        fits = {*weights.names.axes} <= {*names.axes} and any(names.axes[at] in weights.names.axes for at in axes)
        if fits and pairing.goes_by_name([value, weights]):
            weights = pairing.broadcast([value, weights])[1]
            changes["weights"] = shaping.reshape(weights, (1,) * (rank - len(weights.shape)) + weights.shape)
        else:
            changes["weights"] = along(weights, [*range(rank)] if len(weights.shape) == rank else axes)
    if it.by is None:
        keeps = as_flag(it["keepdims"], "keepdims")
        kept = names.without_labels(*axes).mapped([axis for axis in range(rank) if keeps or axis not in axes])
        return it.naming(it.run(**changes), partial(_ending_in, kept))
    keys, groups = labels.as_keys(it.by) if isinstance(it.by, Labels) else (as_result(it.by), None)
    if it["axis"] is None and keys.names and len(keys.shape) < rank and {*keys.names.axes} <= {*names.axes} - {None}:
        changes["axis"] = pairing.axis_of(names, keys.names.axes)
        axes = sorted(changes["axis"])
    keys, place = along(keys, axes), min(axes, default=0)
    kept = names.mapped(
        [axis if axis != place or len(axes) == 1 else None for axis in range(rank) if axis not in axes[1:]]
    )

    def grouped(keys: Value, groups: Column | None, value: Value, changes: dict[str, Any]) -> Any:
        own = kept.without_labels(place)
        if groups:
            groups.are_groups, own = True, kept.with_labels(place, groups)
        return it.naming(it.run(**{it.key: value}, by=keys, **changes), partial(_ending_in, own))

    def by_numbers(found: Array, value: Value, changes: dict[str, Any]) -> Any:
        return grouped(labels.as_tensor(found), Column.of(np.unique(np.ma.compressed(found))), value, changes)

    if groups or not rank or not kept.axes[place]:
        return grouped(keys, groups, value, changes)
    return labels.with_array(keys, by_numbers, value, changes)


def _ending_in(names: Names, result: Value) -> Names:
    """A list of quantiles adds an axis in front."""
    return names.mapped([*[None] * (len(result.shape) - len(names.axes)), *range(len(names.axes))])


def _same_cells(it: Call) -> Any:
    if isinstance(it[it.key], tuple) and it.name == "array":
        tensors = [own for own in it[it.key] if isinstance(own, Value)]
        if len(tensors) == len(it[it.key]):
            return joining.joined(lambda values, _: it.run(values=tuple(values)), tensors, 0, stack=True)
    if not names_of(it[it.key]):
        return it.run()
    names = it.subject.names if it.name in ("array", "csr_pack", "csr_unpack") else it.names
    return it.naming(it.run(), lambda result: names if result.shape == it.subject.shape else None)


def _other_cells(it: Call) -> Any:
    """Along its axes, a position no longer holds the cell that it did."""
    axes = it.get("axis", it.get("axes"))
    if not names_of(it[it.key]) or (axes is None and len(it.subject.shape) > 1):
        return it.run()
    names, changes = it.names.without_labels(*as_axes(axes, it.subject.shape)), {}
    if isinstance(indices := it.get("indices"), Value) and len(indices.shape) == len(names.axes):
        roles = [None if axis in as_axes(axes, indices.shape) else axis for axis in range(len(names.axes))]
        changes["indices"] = pairing.aligned([it.subject, pairing.like(it.subject, indices)], [roles, roles])[1]

    def of(result: Value) -> Names | None:
        lengths = zip(result.shape, it.subject.shape, strict=False)
        return names.without_labels(*(axis for axis, (new, old) in enumerate(lengths) if new != old))

    return it.naming(it.run(**changes), lambda result: of(result) if len(result.shape) == len(names.axes) else None)


def _transposing(it: Call) -> Any:
    """The function itself shows where each axis goes, on a stand-in whose lengths all differ."""
    result, rank = it.run(), len(it.subject.shape)
    if not (names := it.subject.names) or rank > 16:
        return result
    lengths = it.run(**{it.key: typed(graph.zeros(tuple(range(2, rank + 2)), it.subject.dtype))}).shape
    olds = [length - 2 if length > 1 else None for length in lengths]
    is_turned = (kept := [old for old in olds if old is not None]) != sorted(kept) and not it.names_axes
    return result.named(names.mapped(olds)._replace(is_turned=names.is_turned != is_turned))


def _reshaping(it: Call) -> Any:
    """Axes stay if all before them, or all after them, stay too."""
    result, old = it.run(), it.subject.shape
    if not (names := it.subject.names):
        return result
    if it.name == "squeeze":
        gone = [axis for axis in as_axes(it["axis"], old) if old[axis] == 1]
        return result.named(names.mapped([axis for axis in range(len(old)) if axis not in gone]))
    olds: list[int | None] = [None] * len(new := result.shape)
    most = min(len(old), len(new))
    front = next((at for at in range(most) if old[at] != new[at]), most)
    back = next((at for at in range(most - front) if old[-1 - at] != new[-1 - at]), most - front)
    olds[:front], olds[len(new) - back :] = range(front), range(len(old) - back, len(old))
    return it.naming(result, lambda _: names.mapped(olds))


def _flipping(it: Call) -> Any:
    it.run()
    axes = as_axes(it.get("axis", int(it.name == "fliplr")), shape := it.subject.shape)
    return selecting.indexed(it.subject, tuple(slice(None, None, -1 if at in axes else 1) for at in range(len(shape))))


def _picking(it: Call) -> Any:
    """The function itself shows where each position goes, on the positions of its axis."""
    if not (names := names_of(it[it.key])) or (it["axis"] is None and len(names.axes) > 1):
        return it.run()
    axis = as_axis(it["axis"] or 0, it.subject.shape)
    if isinstance(condition := it.get("condition"), Value) and len(condition.shape) == 1:
        it.given["condition"] = pairing.in_order_of(it.subject, axis, condition, 0)

    def picked(places: Value, subject: Value) -> Any:
        return selecting.indexed(subject, (*[slice(None)] * axis, places))

    positions = labels.as_tensor(np.arange(it.subject.shape[axis]))
    if not any(axis in own.axes for own in names.coordinates):
        return it.naming(it.run(), lambda result: names if len(result.shape) == len(names.axes) else None)
    return call(picked, it.run(**{it.key: positions}, axis=0), it.subject)


def _differences(it: Call) -> Any:
    """Each has the label of its later cell."""
    if {"prepend", "append"} & it.given.keys():
        return _other_cells(it)
    result, axis = it.run(), as_axis(it["axis"], it.subject.shape)
    return it.naming(result, lambda _: it.names.picked(axis, slice(as_integer(it["n"], "n"), None)))


def _joining(it: Call) -> Any:
    values = [it["arr"], it["values"]] if it.name == "append" else it[it.key]
    if not isinstance(values, tuple | list) or not all(isinstance(value, Value) for value in values):
        return it.run()
    least, axis = {"vstack": (2, 0), "hstack": (2, 1), "column_stack": (2, 1), "dstack": (3, 2)}.get(it.name, (0, None))
    is_stack = it.name == "stack" or any(len(value.shape) == least - 1 for value in values)
    if it.name == "hstack" and is_stack:
        least, axis, is_stack = 1, 0, False
    axis = it.get("axis", axis)
    if axis is None or any(len(value.shape) < least - is_stack for value in values):
        return it.run()

    def join(values: Any, axis: int) -> Any:
        operands = {"arr": values[0], "values": values[1]} if it.name == "append" else {it.key: tuple(values)}
        return it.run(**operands, **({} if least else {"axis": axis}))

    return joining.joined(join, values, axis if isinstance(axis, str) else as_integer(axis, "axis"), is_stack)


def _product(it: Call) -> Any:
    """In Einstein's notation: axes with one letter are paired, and go where the result has that letter."""
    operands = it["operands"] if it.name == "einsum" else [*it.given.values()][:2]
    if not all(isinstance(own, Value) and own.shape for own in operands) or not (letters := _letters(it, operands)):
        return _leniently(it)
    *roles, outcome = letters
    if [*map(len, roles)] != [len(own.shape) for own in operands]:
        return it.run()
    values = pairing.aligned(operands, roles)
    places = [[outcome.index(letter) if letter in outcome else None for letter in own] for own in roles]
    changes = {"operands": tuple(values)} if it.name == "einsum" else dict(zip(it.given, values, strict=False))
    return it.naming(it.run(**changes), lambda result: pairing.merged(values, result.shape, places).keeping())


def _letters(it: Call, operands: Any) -> list[str] | None:
    """Of each operand, and then of the result."""
    if it.name == "einsum":
        inputs, arrow, outcome = str(it["subscripts"]).replace(" ", "").partition("->")
        once = "".join(sorted(letter for letter in inputs.replace(",", "") if inputs.count(letter) == 1))
        return None if "." in inputs else [*inputs.split(","), outcome if arrow else once]
    a, b = (len(own.shape) for own in operands)
    batch = ascii_letters[3:][: max(a, b)]
    if it.name == "outer":
        return ["a", "b", "ab"] if a == b == 1 else None
    if it.name == "inner":
        return None if max(a, b) > 2 else ["ac"[-a:], "bc"[-b:], "a" * (a > 1) + "b" * (b > 1)]
    if it.name == "vecdot":
        return [batch[-a:], batch[-b:], batch[:-1]] if it["axis"] == -1 else None
    if it.name == "dot" and b > 2:
        return None
    batch = batch[2:]
    return [f"{batch}ac"[-a:], f"{batch}cb"[-b:] if b > 1 else "c", batch + "a" * (a > 1) + "b" * (b > 1)]


def _leniently(it: Call) -> Any:
    """Without knowing which axes meet, it is only sure that the same labels belong in the same order."""

    def aligned(values: list[Value]) -> list[Value]:
        values = [pairing.like(values[0], own) if it.name == "array_equal" else own for own in values]
        return pairing.aligned(values, [own.names.axes if own.names else () for own in values], is_strict=False)

    return it.run(**pairing.with_tensors(it.given, aligned)[0])


def _each(names: str, rule: Callable[[Call], Any]) -> dict[str, Callable[[Call], Any]]:
    return dict.fromkeys(names.split(), rule)


KINDS: dict[str, Callable[[Call], Any]] = {"element-wise": _element_wise, "reduction": _reduction}
RULES = {
    "allclose": _element_wise,
    **_each("cumsum cumprod nancumsum nancumprod cumulative_sum cumulative_prod softmax log_softmax", _same_cells),
    **_each("gradient tril triu isin digitize interp zeros_like ones_like full_like coord", _same_cells),
    **_each("array csr_pack csr_unpack", _same_cells),
    **_each("sort argsort top_k take_along_axis unsort roll permutation insert", _other_cells),
    **_each("fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftshift ifftshift", _other_cells),
    **_each("transpose swapaxes moveaxis matrix_transpose expand_dims", _transposing),
    **_each("reshape ravel squeeze", _reshaping),
    **_each("flip flipud fliplr", _flipping),
    **_each("take compress delete repeat", _picking),
    "diff": _differences,
    **_each("concatenate stack vstack hstack dstack column_stack append", _joining),
    **_each("matmul dot inner outer vecdot einsum", _product),
    **_each("tensordot cov corrcoef solve array_equal", _leniently),
}
