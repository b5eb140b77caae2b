"""Give each result its format and its sinks, and write them all in as few passes as there can be."""

import os
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorcli.cli.options import Settings
from tensorcli.core import dtypes
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Named, about, counted
from tensorcli.core.regions import Shape
from tensorcli.core.sparse import Csr
from tensorcli.core.tensor import InMemory, Sink
from tensorcli.expr import missing
from tensorcli.expr.value import Value, typed
from tensorcli.formats import registry
from tensorcli.formats.destinations import Collection, Output, WriteOptions
from tensorcli.formats.outlet import is_pipe
from tensorcli.formats.outputs import Outputs, parse_output
from tensorcli.ops.tally import Count, Tally
from tensorcli.plan import graph
from tensorcli.plan.graph import Node, Source
from tensorcli.plan.planner import Goal, Planner


class Written(NamedTuple):
    role: str
    address: str
    shape: Shape
    dtype: DType
    tally: Tally
    scalar: InMemory | None  # the value of a 0-d result
    stored: int | None = None  # how many entries a sparse one has
    nbytes: int = 0
    missing: Count | None = None  # if it can have missing cells


def parse_outputs(addresses: Mapping[str, str], settings: Settings, default: str | None = None) -> dict[str, Output]:
    """`--to` is for the outputs whose suffix names no format, or else for the first. `default` is for streams."""
    outputs = {role: parse_output(text) for role, text in addresses.items()}
    unspoken = [role for role, output in outputs.items() if not output.format] or list(outputs)[:1]
    for role, output in outputs.items():
        format = settings.to if settings.to and role in unspoken else output.format
        if not format and (not output.is_stream or output.name):
            raise Named(f"{output}: the suffix names no format; use one of {' '.join(registry.SUFFIXES)}, or --to")
        outputs[role] = output._replace(format=format or default)
    if settings.compress and not any(registry.writer_for(it.format or "npz").compresses for it in outputs.values()):
        raise Error("--compress is for HDF5 and .npz outputs, and there is none")
    return outputs


class Results:
    def __init__(self, planner: Planner, settings: Settings) -> None:
        self._planner, self._settings = planner, settings
        # The option that keeps standard output for its own report, if one does.
        self._reporting = "--each" if settings.each else "--json" if settings.as_json else ""
        options = WriteOptions(
            settings.force, settings.compress, settings.in_place, settings.raw, sweep=not settings.each
        )
        self._outputs = Outputs(planner.workspace, options)
        self._goals: list[tuple[Node, list[Sink], Tally | None]] = []
        self._written: list[Written] = []
        self._previews: list[Any] = []
        self._undeclared: list[tuple[Output, Tally, Count]] = []  # outputs that may have missing cells to declare
        self.warnings: list[str] = []
        self.goes_down_a_pipe = False
        self.commit, self.close = self._outputs.commit, self._outputs.close

    def declare(self, addresses: Mapping[str, str], needs_sparse: bool) -> dict[str, Output]:
        outputs = parse_outputs(addresses, self._settings)
        for role, output in outputs.items():
            if output.format:
                if needs_sparse and not registry.writer_for(output.format).holds_sparse:
                    raise Named(f"{output}: {output.format} has no sparse layout; write CSR to .npz, .h5 or .h5ad")
                outputs[role] = output.with_format(output.format)
            self.add_output(outputs[role])
        return outputs

    def add_output(self, output: Output, collection: Collection | None = None) -> None:
        self._outputs.declare(output, collection)
        workspace = self._planner.workspace
        if output.is_standard_output:
            self.goes_down_a_pipe = is_pipe(1)
        elif not output.is_stream and not workspace.scratch_folder:
            workspace.scratch_folder = os.path.dirname(os.path.realpath(output.path))

    def add(self, role: str, output: Output, value: Value, may_stay_sparse: bool) -> None:
        csr = self._packed(value, output) if may_stay_sparse else None
        format = self._format(output, value.shape, bool(csr))
        if output.is_standard_output and format in (None, *registry.TEXT_FORMATS):
            value = self._whole_if_there(value)
        mask, value = None if csr else value.missing, missing.as_written(value)
        node, tally = value.checked("" if output.is_standard_output else f" of {output}"), Tally()
        scalar = None if value.shape else InMemory(np.empty((), value.dtype))
        address, dtype = str(output), value.dtype
        if format and not output.format:
            output = output.with_format(format)
        with about(address):
            if csr:
                address = output.path if format == "npz" else address  # it is the whole file
                dtype, nbytes = self._add_sparse(output if format else None, csr, tally)
                stored = int(csr.pointers(range(prod(csr.shape[:-1]), prod(csr.shape[:-1])))[0])
                self._written.append(Written(role, address, value.shape, dtype, tally, None, stored, nbytes))
                return
            sinks: list[Sink] = []
            if format:
                if dtypes.is_ml(dtype) and not registry.writer_for(format).holds_ml_dtypes:
                    dtype = dtypes.FLOAT32
                sinks.append(self._outputs[output].dense(format, output.name, value.shape, dtype))
            elif not self._reporting:
                sinks.append(self._preview(value.shape, dtype))
        self._goals.append((graph.cast(node, dtype), [*sinks, *filter(None, [scalar])], tally))
        count = mask and Count()
        if mask and count:
            self._goals.append((graph.broadcast(mask, value.shape), [count], None))
            if format and registry.writer_for(format).declares_missing and dtype != dtypes.BOOL:
                self._undeclared.append((output, tally, count))
        self._written.append(
            Written(role, address, value.shape, dtype, tally, scalar, None, node.size * dtype.itemsize, count or None)
        )

    def _whole_if_there(self, value: Value) -> Value:
        """Text has no dtype, so a lone integer that could have been missing, and is not, prints as an integer."""
        if value.shape or not value.missing or value.dtype.kind not in "iu":
            return value
        self._planner.spool_streams(columns := missing.as_columns(value))
        number, is_missing = self._planner.compute(columns)
        known = typed(graph.constant(number, value.dtype))
        return replace(known, missing=graph.constant(True, dtypes.BOOL)) if is_missing else known

    def describe(self, output: Output, name: str, attributes: Mapping[str, Any]) -> list[str]:
        """Copy attributes to a tensor that has been added, or with "" to its file. Gives those left out."""
        if not attributes or not output.format or not registry.writer_for(output.format).default_name:
            return list(attributes)
        return self._outputs[output].writer(output.format).describe(name, attributes)

    def run(self, watched: Mapping[str, Value], tallied: bool) -> tuple[list[Written], dict[str, Tally]]:
        self._outputs.check()
        tallies = {name: Tally() for name in watched}
        needed = {tally for _, tally, _ in self._undeclared}
        goals = [
            Goal(node, (*sinks, tally) if tally and (tallied or tally in needed) else tuple(sinks))
            for node, sinks, tally in self._goals
        ]
        goals += [Goal(value.checked(), (tallies[name],)) for name, value in watched.items()]
        self._planner.write(goal for goal in goals if goal.sinks)
        for _, sinks, _ in self._goals:
            for sink in sinks:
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

    def show_previews(self) -> None:
        for preview in self._previews:
            preview.show()

    def _packed(self, value: Value, output: Output) -> Csr | None:
        if not graph.may_keep_zeros(value.node) or not registry.writer_for(output.format or "npz").holds_sparse:
            return None
        from tensorcli.ops import csr

        return csr.packed(self._planner, value) if csr.stays_sparse(self._planner, value) else None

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

    def _preview(self, shape: Shape, dtype: DType) -> Any:
        from tensorcli.cli.preview import Preview

        self._previews.append(Preview(shape, dtype))
        return self._previews[-1]

    def _add_sparse(self, output: Output | None, csr: Csr, tally: Tally) -> tuple[DType, int]:
        """Each member is written like any dense tensor. Gives the dtype of the values, and the bytes of all."""
        index = dtypes.index_for(max(prod(csr.shape[:-1]), csr.shape[-1], csr.stored))
        types = index, index, dtypes.widened(csr.dtype)  # SciPy has no 16-bit or 8-bit floats
        nodes = [graph.cast(Source(tensor), dtype) for (_, tensor), dtype in zip(csr.members, types, strict=True)]
        sinks: list[list[Sink]] = [[], [], []]
        if output and output.format:
            writer = self._outputs[output].writer(output.format)
            names = writer.sparse(output.name, csr.shape)
            sinks = [[writer.dense(name, node.shape, node.dtype)] for name, node in zip(names, nodes, strict=True)]
        else:
            self._preview(csr.shape, csr.dtype).read(self._planner, Source(csr))
        self._goals += zip(nodes, sinks, (None, None, tally), strict=True)
        return types[2], sum(node.size * node.dtype.itemsize for node in nodes)
