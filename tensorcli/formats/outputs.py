"""Outputs appear whole or not at all: they are written under temporary names, and renamed together at the end."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from tensorcli.core import signals
from tensorcli.core.errors import Error, Located, about
from tensorcli.core.workspace import Workspace
from tensorcli.formats import registry, temporary
from tensorcli.formats.address import STANDARD_STREAM, output_address
from tensorcli.formats.destinations import (
    Collection,
    Destination,
    FileDestination,
    Output,
    StreamDestination,
    WriteOptions,
)
from tensorcli.formats.turns import Turn

if TYPE_CHECKING:
    from tensorcli.formats.remote.upload import Upload


def parse_output(text: str) -> Output:
    """The address, and the format that its suffix names."""
    path, name = output_address(text)
    suffix = os.path.splitext(path)[1].lower()
    if suffix in registry.NEVER_WRITTEN:
        raise Located(
            f"{path}: tensorcli does not write {registry.NEVER_WRITTEN[suffix]} files; use .h5, .npy or .safetensors"
        )
    format = "sharded" if path.endswith(registry.INDEX) else "zarr" if registry.is_store(path) else None
    return Output(path, name, format or registry.SUFFIXES.get(suffix))


class Outputs:
    """All the outputs of a command."""

    def __init__(self, workspace: Workspace, options: WriteOptions) -> None:
        self._workspace, self._options = workspace, options
        self._destinations: dict[str, Destination] = {}
        self._new_folders: list[str] = []
        self._cleared: set[str] = set()
        self._real: Callable[[str], str] = cache(os.path.realpath)
        self._uploads: dict[Destination, Upload] = {}

    def declare(self, output: Output, collection: Collection | None = None) -> None:
        """A collection is checked once, when all of it has been declared."""
        key = self._key(output)
        if is_new := key not in self._destinations:
            with about(output.path):
                self._destinations[key] = self._destination(output, collection)
        destination = self._destinations[key]
        clashes = not output.name or output.name in destination.names or output.format != destination.output.format
        if clashes and not is_new and output.path != os.devnull:
            raise Located(f"{output}: two outputs have this address")
        destination.names[output.name], destination.collection = None, collection
        with about(output.path):
            if is_new and isinstance(destination, FileDestination):
                self._prepare_folder(os.path.dirname(destination.target))
            if not collection:
                destination.check()

    def _destination(self, output: Output, collection: Collection | None) -> Destination:
        kind = FileDestination
        if output.format in registry.STORES:
            from tensorcli.formats.zarr.destination import StoreDestination

            if output.is_stream:
                raise Error("a Zarr store is a folder, and cannot go down a pipe; write to FOLDER.zarr")
            kind = StoreDestination
        elif os.path.isdir(output.path) or output.path.endswith("/"):
            raise Error("is a folder; name a file in it")
        if output.is_stream:
            return StreamDestination(output, self._workspace, self._options)
        if not output.is_remote:
            return kind(output, self._workspace, self._options, self._real(output.path))
        from tempfile import gettempdir

        from tensorcli.formats.remote.upload import Upload

        is_replaced = collection and collection.others == "replace" and not collection.group
        may_add = bool(output.format and registry.writer_for(output.format).default_name and not is_replaced)
        scratch = os.path.realpath(self._workspace.scratch_folder or gettempdir())
        upload = Upload(output.path, output.format, scratch, self._options.force, may_add)
        self._uploads[destination := kind(output, self._workspace, self._options, upload.path)] = upload
        return destination

    def folder_of(self, output: Output) -> str:
        return os.path.dirname(self._real(output.path))

    def __getitem__(self, output: Output) -> Destination:
        return self._destinations[self._key(output)]

    def check(self) -> None:
        for destination in self._destinations.values():
            with about(destination.output.path):
                destination.check()

    def commit(self, in_turn: Callable[[list[str]], None] = lambda targets: None) -> None:
        """`in_turn` is told the files to be changed, once no other command can change them."""
        for destination in self._destinations.values():
            with about(destination.output.path):
                destination.finish()
        files, streams = self._of_kind(FileDestination), self._of_kind(StreamDestination)
        if len(files) == len(self._destinations) == 1 and not self._uploads:
            with about(files[0].output.path):
                if files[0].publish_if_new():
                    return
        with ExitStack() as held:
            turns = {}
            for file in files:
                with about(file.output.path):
                    turns[file] = held.enter_context(Turn(file.target))
            in_turn([file.target for file in files])
            for file, turn in turns.items():
                with about(file.output.path):
                    file.stage(turn, held)
            for stream in streams:
                stream.stage()
            for file, turn in turns.items():
                with about(file.output.path):
                    turn.require_held()
            for file in [file for file in files if file in self._uploads]:  # these are the likeliest to fail
                with about(file.output.path):
                    files.remove(file)
                    file.publish()
                    self._uploads[file].send()
            signals.raise_if_received()
            with signals.held():
                for file in sorted(files, key=lambda file: file.is_renamed):  # what may yet fail goes first
                    with about(file.output.path):
                        file.publish()
        for stream in streams:  # only now, so that the next stage finds this one's files in place
            stream.release()

    def close(self) -> None:
        """Remove whatever was not committed."""
        with signals.held():
            for file in self._of_kind(FileDestination):
                file.abandon()
            for upload in self._uploads.values():
                upload.close()
            for folder in reversed(self._new_folders):
                with suppress(OSError):
                    os.rmdir(folder)
        for stream in self._of_kind(StreamDestination):  # this may wait for a slow reader
            stream.abandon()

    def _of_kind[Kind: Destination](self, kind: type[Kind]) -> list[Kind]:
        """In the order of their paths, so that two commands that lock the same files cannot deadlock."""
        return [destination for _, destination in sorted(self._destinations.items()) if isinstance(destination, kind)]

    def _key(self, output: Output) -> str:
        return STANDARD_STREAM if output.is_standard_output else self._real(output.path)

    def _prepare_folder(self, folder: str) -> None:
        if not os.path.isdir(folder):
            self._prepare_folder(os.path.dirname(folder))
            with signals.held(), suppress(FileExistsError):
                os.mkdir(folder)
                self._new_folders.append(folder)
        elif self._options.clears_leftovers and folder not in self._cleared:
            self._cleared.add(folder)
            temporary.clear_leftovers(folder)


@contextmanager
def whole_file(output: Output, workspace: Workspace, options: WriteOptions) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that writes a file's bytes, with the same care as for a tensor."""
    with closing(Outputs(workspace, options)) as outputs:
        outputs.declare(output)
        yield lambda data: outputs[output].writer(None).file.write(data, 0)
        outputs.commit()
