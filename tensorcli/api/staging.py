"""Settle where a batch writes, before any work: refuse clashes, find what is done, and share containers safely."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import NamedTuple

from tensorcli.api.matches import Match
from tensorcli.api.results import parse_outputs
from tensorcli.api.settings import Report, Request, Settings
from tensorcli.core.errors import Error, Located, about
from tensorcli.core.workspace import Workspace
from tensorcli.formats import temporary, urls
from tensorcli.formats.address import split_label
from tensorcli.formats.base import ReadOptions
from tensorcli.formats.destinations import Output
from tensorcli.formats.inputs import Inputs
from tensorcli.formats.patterns import path_of
from tensorcli.formats.registry import STORES


class Item(NamedTuple):
    address: str
    size: int | None  # unknown for a store or an object
    request: Request
    outputs: list[str]  # the addresses that the user asked for
    outcome: Report | None  # if it is not to run


class Staging(ExitStack):
    """A file's output goes to a hidden folder if its container is shared with other files, or if it is not wanted.

    `containers` has the staged files that are to be added to each container at the end, and the name in each.
    """

    def __init__(self, matches: Sequence[Match], settings: Settings, workspace: Workspace) -> None:
        super().__init__()
        self._settings, self._workspace = settings, workspace
        self._real_folder, self._folder_beside = cache(os.path.realpath), cache(self._new_folder)
        self._meant: dict[str, str] = {}  # the path that each staged file stands for
        self._names_in = cache(self._list_names)
        self.containers: dict[str, dict[str, str]] = {}
        all_outputs = [self._outputs(match.request) for match in matches]
        self._refuse_clashes(matches, all_outputs)
        paths = [{output.path: self._real(output.path) for output in outputs.values()} for outputs in all_outputs]
        writers = Counter(real for own in paths for real in set(own.values()))
        for folder in set(map(os.path.dirname, writers)):
            temporary.clear_leftovers(folder)
            self.callback(temporary.clear_leftovers, folder)  # a signal may have ended the processes that ran the files
        self._shared = {path: real for own in paths for path, real in own.items() if writers[real] > 1}
        self.items = [self._item(number, *pair) for number, pair in enumerate(zip(matches, all_outputs, strict=True))]

    def final(self, item: Item, report: Report) -> Report:
        """A report with the addresses that the user knows."""
        asked_for = (output for output in report.get("outputs", ()) if output.get("name") != "annotation")
        for output, address in zip(asked_for, item.outputs, strict=False):
            output["address"] = address
        if "error" in report and (staged := next((path for path in self._meant if path in report["error"]), None)):
            report["error"] = report["error"].replace(staged, self._meant[staged])
        return report

    def _outputs(self, request: Request) -> dict[str, Output]:
        outputs = parse_outputs(request.outputs, self._settings)
        for output in outputs.values():
            if output.is_stream or not output.format:
                raise Located(f"{output}: --each writes to files, as in -o 'out/{{stem}}.npy'")
        if self._settings.everything:
            return outputs
        # A netCDF or Zarr variable takes the name of its input, unless it is given one.
        return {
            role: output
            if output.format in ("netcdf", *STORES) and not output.name
            else output.with_format(str(output.format))
            for role, output in outputs.items()
        }

    def _real(self, path: str) -> str:
        if urls.is_url(path):
            return path
        folder, name = os.path.split(path)
        return os.path.realpath(path) if os.path.islink(path) else os.path.join(self._real_folder(folder), name)

    def _refuse_clashes(self, matches: Sequence[Match], all_outputs: Sequence[dict[str, Output]]) -> None:
        readers: dict[str, list[Match]] = {}
        for match in matches:
            others = [
                *match.request.arguments["addresses"][1:],
                *filter(None, [match.request.arguments.get("indices")]),
            ]
            for path in (match.path, *(path_of(split_label(address)[1]) for address in others)):
                readers.setdefault(self._real(path), []).append(match)
        writers: dict[tuple[str, str], Match] = {}
        for match, outputs in zip(matches, all_outputs, strict=True):
            for output in outputs.values():
                real = self._real(output.path)
                if (other := writers.setdefault((real, output.name), match)) is not match:
                    raise Located(
                        f"{output}: {other.address} and {match.address} would share this output; "
                        "tell them apart with {stem}, {name} or {parent}"
                    )
                if any(reader is not match for reader in readers.get(real, ())):
                    raise Located(
                        f"{output.path}: is the output for {match.address} and also an input; write elsewhere"
                    )
                if real in readers and self._workspace.budget.shared:
                    raise Located(
                        f"{output.path}: is an input too, and a cluster may run a file twice; write elsewhere"
                    )

    def _item(self, number: int, match: Match, outputs: dict[str, Output]) -> Item:
        settings = self._settings
        outcome: Report | None = None
        existing = [role for role, output in outputs.items() if self._exists(output)]
        if settings.skip_existing and existing and len(existing) == len(outputs):
            outcome = {"skipped": True}
        elif existing and not settings.force and not settings.skip_existing:
            outcome = {"error": f"{outputs[existing[0]]}: already exists; use --force or --skip-existing"}
        typed = dict(match.request.outputs)
        if not outcome:
            for role, output in outputs.items():
                is_wanted = settings.force or role not in existing
                if not is_wanted or output.path in self._shared:
                    typed[role] = str(output._replace(path=self._staged(number, output, is_wanted)))
        is_whole = not urls.is_url(match.path) and not os.path.isdir(match.path)
        size = os.path.getsize(match.path) if os.path.isfile(match.path) else 0 if is_whole else None
        return Item(match.address, size, match.request._replace(outputs=typed), [*map(str, outputs.values())], outcome)

    def _staged(self, number: int, output: Output, is_wanted: bool) -> str:
        real = self._real(path := output.path)
        folder = self._folder_beside(self._shared.get(path) or os.path.join(os.path.dirname(real), ""))
        staged = os.path.join(folder, f"{number}{'' if is_wanted else '-again'}-{os.path.basename(path)}")
        staged += ".h5" * (output.format == "h5ad" and bool(output.name))  # alone, it may be no whole AnnData
        self._meant[staged] = path
        if is_wanted:
            self.containers.setdefault(real, {})[staged] = output.name.strip("/")
        return staged

    def _exists(self, output: Output) -> bool:
        if not output.exists():
            return False
        names = self._names_in(output.path) if output.name else {""}
        return "" in names or output.name.strip("/") in names

    def _list_names(self, path: str) -> set[str]:
        """A container's tensors and the groups above them. "" stands for a file that is one thing as a whole."""
        with closing(Inputs(self._workspace, ReadOptions())) as inputs, suppress(Error):
            reader = inputs.reader(path)
            split = [name.strip("/").split("/") for name in (*reader.names(), *reader.aliases())]
            return {"/".join(parts[: depth + 1]) for parts in split for depth in range(len(parts))}
        return {""}

    def _new_folder(self, target: str) -> str:
        from tempfile import gettempdir

        parent = self._settings.scratch or (gettempdir() if urls.is_url(target) else os.path.dirname(target))
        while not os.path.isdir(parent):
            parent = os.path.dirname(parent)
        with about(parent):
            return self.enter_context(temporary.folder_in(os.path.abspath(parent)))
