"""Give each result its format and its sinks, and write them all in as few passes as there can be."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import replace
from itertools import batched
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorcli.api.corners import Corners
from tensorcli.api.reports import Written
from tensorcli.api.settings import Onlooker, Settings
from tensorcli.core import dtypes
from tensorcli.core.arrays import Array
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Located, about, counted
from tensorcli.core.regions import Region, Shape
from tensorcli.core.sparse import Csr
from tensorcli.core.tensor import InMemory, Sink
from tensorcli.core.workspace import Workspace
from tensorcli.execute.computation import Computation, Unexplained
from tensorcli.formats import registry
from tensorcli.formats.address import STANDARD_STREAM
from tensorcli.formats.destinations import Collection, Output, WriteOptions
from tensorcli.formats.outlet import is_pipe
from tensorcli.formats.outputs import Outputs, parse_output
from tensorcli.formats.packing import Packing
from tensorcli.ir import graph
from tensorcli.ir.graph import Source
from tensorcli.ir.jobs import Compute, Goal, Write
from tensorcli.ir.sparsity import may_keep_zeros
from tensorcli.ir.value import Value, typed
from tensorcli.kernels.elementwise import ElementError
from tensorcli.ops.elementwise import missing
from tensorcli.ops.tally import Count, Tally

if TYPE_CHECKING:
    from tensorcli.core.names import Names
    from tensorcli.execute.reuse import Reuse
    from tensorcli.formats.base import Writer

MOST_PLANNED = 12  # results of `--all` at once


def parse_outputs(addresses: Mapping[str, str], settings: Settings, default: str | None = None) -> dict[str, Output]:
    """`--to` is for the outputs whose suffix names no format, or else for the first. `default` is for streams."""
    outputs = {role: parse_output(text) for role, text in addresses.items()}
    unspoken = [role for role, output in outputs.items() if not output.format] or list(outputs)[:1]
    unspoken *= settings.printed is None  # --to is then for the table
    for role, output in outputs.items():
        format = settings.to if settings.to and role in unspoken else output.format
        format = format or ("csv" if settings.labels and output.is_stream else None)
        if not format and (os.path.isdir(output.path) or output.path.endswith("/")):
            raise Located(f"{output.path}: is a folder; name a file in it")
        if not format and (not output.is_stream or output.name):
            raise Located(f"{output}: the suffix names no format; use one of {' '.join(registry.SUFFIXES)}, or --to")
        outputs[role] = output._replace(format=format or default)
    if settings.compress and not any(registry.writer_for(it.format or "npz").compresses for it in outputs.values()):
        raise Error("--compress is for HDF5, netCDF, .npz and TIFF outputs, and there is none")
    if (settings.chunks or settings.codec) and not any(
        registry.writer_for(it.format or "npy").takes_chunks for it in outputs.values()
    ):
        raise Error(
            f"{'--chunks' if settings.chunks else '--codec'} is for HDF5, netCDF and Zarr outputs, and there is none"
        )
    if settings.labels and not any(output.format in ("csv", "tsv") for output in outputs.values()):
        raise Error("--labels is for CSV and TSV outputs, and there is none; .nc, .h5 and .h5ad keep labels anyway")
    if settings.shard_size and not any(output.format == "sharded" for output in outputs.values()):
        raise Error(f"--shard-size is for an output such as FOLDER/model{registry.INDEX}, and there is none")
    return outputs


class StandIn(Sink):
    """For an output in a plan that is only shown."""

    def __init__(self, sequential: bool, chunks: Shape | None) -> None:
        self.sequential, self.chunks = sequential, chunks

    def write(self, region: Region, block: Array) -> None:
        raise AssertionError("a plan that is shown is not run")


def _label(address: str) -> str:
    return "standard output" if address == STANDARD_STREAM else address


def _of(goal: Goal, error: Error) -> Error:
    """A check that an operation makes for itself does not know which of many results it serves."""
    is_bare = isinstance(error, ElementError) and not error.context and goal.label
    return Located(f"{goal.label}: {error}") if is_bare else error


class Results:
    def __init__(
        self,
        computation: Computation,
        workspace: Workspace,
        settings: Settings,
        onlooker: Onlooker,
        reuse: Reuse | None,
    ) -> None:
        self._computation, self._reuse = computation, reuse
        self._settle, self._workspace, self._settings, self._onlooker = (
            computation.settle,
            workspace,
            settings,
            onlooker,
        )
        # The option that keeps standard output for its own report, if one does.
        reports = {
            "--print": settings.printed,
            "--each": settings.each,
            "--json": settings.as_json and not settings.explain,
        }
        self._reporting = next((option for option, is_given in reports.items() if is_given), "")
        self.packing = Packing.parse(settings.chunks, settings.codec, settings.everything)
        options = WriteOptions(
            settings.force,
            settings.compress,
            settings.in_place,
            settings.raw,
            not settings.each,
            settings.shard_size,
            self.packing,
        )
        self._outputs = Outputs(workspace, options)
        self._goals: list[tuple[Goal, Tally | None]] = []
        self._written: list[Written] = []
        self.previews: list[Corners] = []
        self._undeclared: list[tuple[Output, Tally, Count]] = []  # outputs that may have missing cells to declare
        self.warnings: list[str] = []
        self.goes_down_a_pipe = False
        self.commit, self.close = self._outputs.commit, self._outputs.close

    def declare(self, addresses: Mapping[str, str], needs_sparse: bool) -> dict[str, Output]:
        outputs = parse_outputs(addresses, self._settings)
        for role, output in outputs.items():
            if output.format:
                if needs_sparse and not registry.writer_for(output.format).holds_sparse:
                    raise Located(f"{output}: {output.format} has no sparse layout; write CSR to .npz, .h5 or .h5ad")
                outputs[role] = output.with_format(output.format)
            self.add_output(outputs[role])
        return outputs

    def add_output(self, output: Output, collection: Collection | None = None) -> None:
        if self._settings.explain:
            return
        self._outputs.declare(output, collection)
        workspace = self._workspace
        if output.is_standard_output:
            self.goes_down_a_pipe = is_pipe(1)
        elif not output.is_stream and not output.is_remote and not workspace.scratch_folder:
            workspace.scratch_folder = self._outputs.folder_of(output)

    def add(self, role: str, output: Output, value: Value, may_stay_sparse: bool, beside: Sequence[Value] = ()) -> None:
        """`beside` are the values that will be added later."""
        pending, names = (value, beside, self._goals), value.names
        csr = self._packed(value, output, pending) if may_stay_sparse else None
        format = self._format(output, value.shape, bool(csr))
        if output.is_standard_output and format in (None, *registry.TEXT_FORMATS):
            value = self._whole_if_there(value, (beside, self._goals))
        mask, value = None if csr else value.missing, missing.as_written(value)
        # With its output's name in it, no file of a batch would have the same node as another.
        is_plain = output.is_standard_output or (self._reuse and not self._goals)
        node, tally = value.checked("" if is_plain else f" of {output}"), Tally()
        scalar = None if value.shape else InMemory(np.empty((), value.dtype))
        address, dtype = str(output), value.dtype
        if format and not output.format:
            output = output.with_format(format)
        with about(address):
            if csr:
                address = output.path if format == "npz" else address  # it is the whole file
                dtype, nbytes = self._add_sparse(output if format else None, csr, tally, address)
                self._label(output, names)
                stored = int(csr.pointers(range(prod(csr.shape[:-1]), prod(csr.shape[:-1])))[0])
                self._written.append(Written(role, address, value.shape, dtype, tally, None, stored, nbytes))
                return
            sinks: list[Sink] = []
            if format:
                dtype = registry.writer_for(format).stored_type(dtype)
                self._label(output, names)
                sinks.append(self._dense(output, format, value.shape, dtype))
                self._label_text(output, names, sinks[0])
            elif not self._reporting:
                sinks.append(self._preview(value.shape, dtype, names))
        self._goals.append((Goal(graph.cast(node, dtype), (*sinks, *filter(None, [scalar])), _label(address)), tally))
        count = mask and Count()
        if mask and count:
            self._goals.append((Goal(graph.broadcast(mask, value.shape), (count,)), None))
            if format and registry.writer_for(format).declares_missing and dtype != dtypes.BOOL:
                self._undeclared.append((output, tally, count))
        self._written.append(
            Written(role, address, value.shape, dtype, tally, scalar, None, node.size * dtype.itemsize, count or None)
        )

    def _label(self, output: Output, names: Names | None) -> None:
        if (
            names
            and output.format
            and registry.writer_for(output.format).holds_names
            and (writer := self.writer(output))
        ):
            writer.label(output.name, names)

    def _label_text(self, output: Output, names: Names | None, sink: Sink) -> None:
        if self._settings.labels and output.format in ("csv", "tsv") and not self._settings.explain:
            from tensorcli.formats.text.writer import TextSink

            assert isinstance(sink, TextSink)
            sink.add_labels(names)

    def _whole_if_there(self, value: Value, pending: Any) -> Value:
        """Text has no dtype, so a lone integer that could have been missing, and is not, prints as an integer."""
        if value.shape or not value.missing or value.dtype.kind not in "iu" or self._settings.explain:
            return value
        number, is_missing = self._settle(Compute("to compute the result", missing.as_columns(value)), pending)
        known = typed(graph.constant(number, value.dtype))
        return replace(known, missing=graph.constant(True, dtypes.BOOL)) if is_missing else known

    def describe(self, output: Output, name: str, attributes: Mapping[str, Any]) -> list[str]:
        """Copy attributes to a tensor that has been added, or with "" to its file. Gives those left out."""
        if self._settings.explain:
            return []
        if not attributes or not output.format or not registry.writer_for(output.format).default_name:
            return list(attributes)
        return self._outputs[output].writer(output.format).describe(name, attributes)

    def writer(self, output: Output) -> Writer | None:
        """That of an output which has been added, unless the plan is only shown."""
        return None if self._settings.explain else self._outputs[output].writer(output.format)

    def run(self, watched: Mapping[str, Value], tallied: bool) -> tuple[list[Written], dict[str, Tally]]:
        self._outputs.check()
        tallies = {name: Tally() for name in watched}
        needed = {tally for _, tally, _ in self._undeclared}
        goals = [
            goal._replace(sinks=(*goal.sinks, tally)) if tally and (tallied or tally in needed) else goal
            for goal, tally in self._goals
        ]
        goals += [Goal(value.checked(), (tallies[name],)) for name, value in watched.items()]
        self._write([goal for goal in goals if goal.sinks])
        if self._settings.explain:
            raise Unexplained
        for goal, _ in self._goals:
            for sink in goal.sinks:
                sink.close()
        for output, tally, count in self._undeclared:
            if count.total and tally.nan > count.total:
                self.warnings.append(
                    f"{output} has real NaN beside its {counted(count.total, 'missing cell')}, so it declares no "
                    "_FillValue: a reader would skip those too. All of them will read as NaN"
                )
            elif count.total:
                self._outputs[output].writer(output.format).declare_missing(output.name)
        return self._written, tallies

    def _write(self, goals: list[Goal]) -> None:
        if self._settings.everything and not self._workspace.budget.shared:
            self._write_many(goals)
        elif self._reuse:
            self._computation.write(goals, self._reuse)
        else:
            self._settle(Write(goals))

    def _write_many(self, goals: list[Goal]) -> None:
        from tensorcli.ir.alike import together

        merged, alone = together(goals)
        try:
            self._settle(Write(merged), alone)
        except ElementError:  # it would name the wrong tensor and place
            self._settle(Write(goals))
            raise
        left = {Write([goal]): goal for goal in alone}
        with closing(self._computation.side_by_side([*left])) as done:
            for job, outcome in done:
                if isinstance(outcome, Error):
                    raise _of(left[job], outcome)
                del left[job]
        # Planning looks at all that is still wanted, so it would take time in the square of their number.
        is_piped = self._computation.reads_a_pipe([*left])
        for some in batched(left.values(), len(left) if is_piped else MOST_PLANNED, strict=False):
            try:
                self._settle(Write(some))
            except ElementError as error:
                raise (error if is_piped or error.context else self._first_failure(some) or error) from None

    def _first_failure(self, goals: Sequence[Goal]) -> Error | None:
        for goal in goals:
            try:
                self._settle(Write([goal]))
            except ElementError as error:
                return _of(goal, error)
        return None

    def _packed(self, value: Value, output: Output, pending: Any) -> Csr | None:
        if (output.format and not registry.writer_for(output.format).holds_sparse) or not may_keep_zeros(value.node):
            return None
        from tensorcli.ops.csr.functions import if_sparse

        return self._settle(if_sparse(value), pending)

    def _dense(self, output: Output, format: str, shape: Shape, dtype: DType, is_part: bool = False) -> Sink:
        if self._settings.explain:
            kind, compress = registry.writer_for(format), self._settings.compress
            chunks = kind.chunks_for(shape, dtype, self.packing, compress, is_part)
            return StandIn(kind.needs_order(output.is_stream, compress, dtype), chunks)
        return self._outputs[output].dense(format, output.name, shape, dtype)

    def _format(self, output: Output, shape: Shape, is_sparse: bool) -> str | None:
        """None if the result is only to be looked at: in a preview, or in the JSON report."""
        if output.is_standard_output:
            if self._reporting and shape:
                raise Error(f"with {self._reporting}, a result of shape {shape} needs a file to go to: add -o")
            if self._reporting or (not output.format and shape and os.isatty(1)):
                return None
            if output.format not in (None, *registry.TEXT_FORMATS) and os.isatty(1):
                raise Error(f"{output.format} is not for a terminal; add -o FILE, or redirect the output")
        return output.format or ("npz" if is_sparse else "npy" if shape or not output.is_standard_output else "csv")

    def _preview(self, shape: Shape, dtype: DType, names: Names | None = None) -> Corners:
        self.previews.append(Corners(shape, dtype, self._onlooker.width(), names))
        return self.previews[-1]

    def _add_sparse(self, output: Output | None, csr: Csr, tally: Tally, address: str) -> tuple[DType, int]:
        """Each member is written like any dense tensor. Gives the dtype of the values, and the bytes of all."""
        index = dtypes.index_for(max(prod(csr.shape[:-1]), csr.shape[-1], csr.stored))
        types = index, index, dtypes.widened(csr.dtype)  # SciPy has no 16-bit or 8-bit floats
        nodes = [graph.cast(Source(tensor), dtype) for (_, tensor), dtype in zip(csr.members, types, strict=True)]
        sinks: list[tuple[Sink, ...]] = [(), (), ()]
        if output and output.format and self._settings.explain:
            sinks = [(self._dense(output, output.format, node.shape, node.dtype, is_part=True),) for node in nodes]
        elif output and output.format:
            writer = self._outputs[output].writer(output.format)
            names = writer.sparse(output.name, csr.shape)
            sinks = [(writer.dense(name, node.shape, node.dtype),) for name, node in zip(names, nodes, strict=True)]
        else:
            self._preview(csr.shape, csr.dtype).read(lambda job: self._settle(job, self._goals), Source(csr))
        goals = (Goal(node, own, _label(address)) for node, own in zip(nodes, sinks, strict=True))
        self._goals += zip(goals, (None, None, tally), strict=True)
        return types[2], sum(node.size * node.dtype.itemsize for node in nodes)
