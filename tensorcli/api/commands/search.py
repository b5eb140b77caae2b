"""`argmax`, `argmin` and `where`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN, exclusive
from tensorcli.core.dtypes import FLOAT32
from tensorcli.core.errors import Error, counted
from tensorcli.ops import creation
from tensorcli.ops.argmax import extremum, sample_axis
from tensorcli.ops.elementwise import missing
from tensorcli.ops.where import count_hits, hits


def _find_extremes(
    largest: bool,
    session: Session,
    addresses: Sequence[str],
    expression: str | None,
    axis: int | str | None,
    input_dims: int | None,
    keepdims: bool,
    skip_nan: bool,
    backward: bool,
) -> None:
    session.declare_outputs()
    x = session.subject(addresses, expression)
    with session.about_subject():
        axis = session.axis(x, axis) if isinstance(axis, str) else sample_axis(x.shape, axis, input_dims)
        indices, values = extremum(largest, skip_nan, x, axis, keepdims)
    if x.names:
        from tensorcli.api.naming import of_extremes

        indices, values = of_extremes(x, axis, indices, values)
    if backward:
        session.write({MAIN: creation.full(x.shape, 0, missing.as_written(x).dtype), "values": values})
        return
    watched = {} if x.is_integer else {"values": missing.replaced_by(values, 0)}
    watched |= {"indices": indices} if axis is None else {}
    watched |= {"empty": missing.with_nan(creation.full_like(values, 0, FLOAT32))} if x.missing else {}
    tallies = session.write({MAIN: indices, "values": values}, watched)
    if x.missing and tallies["empty"].nan:
        session.facts["missing lanes"] = tallies["empty"].nan
    if axis is None and (index := tallies["indices"].minimum) >= 0:
        session.facts["coordinates"] = [int(at) for at in np.unravel_index(index, x.shape)]
    lanes = 0 if x.is_integer else tallies["values"].nan
    if lanes and skip_nan:
        session.facts["lanes with only NaN"] = lanes
    elif lanes:
        session.warn(f"NaN won in {counted(lanes, 'lane')} of {indices.node.size:,}; --skip-nan ignores it")


argmax, argmin = partial(_find_extremes, True), partial(_find_extremes, False)


def where(session: Session, addresses: Sequence[str], expression: str | None, count: bool, limit: int | None) -> None:
    session.declare_outputs()
    exclusive(count=count, values=session.wants("values"))
    if session.wants("values") and expression and not addresses:
        raise Error("--values takes the first input's elements, and there is no input")
    condition = session.subject(addresses, expression, reads_first_input_again=session.wants("values"))
    if count:
        total = count_hits(condition, limit)
        session.facts["hits"] = int(session.write({MAIN: total}, {"hits": total})["hits"].minimum)
        return
    results = session.settle(hits(condition, session.opened[0].value if session.wants("values") else None, limit))
    session.facts["hits"] = results[0].shape[0]
    if condition.names and session.settings.labels:
        from tensorcli.api.naming import of_hits

        results = [results[0].named(of_hits(condition.names)), *results[1:]]
    session.write(dict(zip((MAIN, "values"), results, strict=False)))
