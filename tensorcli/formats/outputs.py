"""Outputs appear whole or not at all: they are written under temporary names, and renamed together at the end."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from tensorcli.core import signals, system
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Named, about, listing
from tensorcli.core.files import File
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Sink
from tensorcli.core.workspace import Workspace
from tensorcli.formats import registry, temporary
from tensorcli.formats.address import STANDARD_STREAM, output_address
from tensorcli.formats.base import Writer
from tensorcli.formats.outlet import Outlet, is_pipe

# Half a table looks like a whole one, so it ends in a line that no reader takes for numbers.
POISON = b"\ntensorcli failed here\n"
IN_PLACE_FORMATS = ("hdf5", "h5ad")


class WriteOptions(NamedTuple):
    force: bool = False
    compress: bool = False
    in_place: bool = False
    sweep: bool = True  # whether to clear the folder of what killed runs left


class Output(NamedTuple):
    path: str
    name: str
    format: str | None  # for a stream, None until the result's shape decides it

    def __str__(self) -> str:
        return f"{self.path}:{self.name}" if self.name else self.path

    @property
    def is_standard_output(self) -> bool:
        return self.path in (STANDARD_STREAM, "/dev/stdout", "/dev/fd/1")

    @property
    def is_stream(self) -> bool:
        """Whether it is written to as it is, and not replaced."""
        if self.is_standard_output or self.path.startswith(("/dev/fd/", "/dev/stderr", "/proc/self/fd/")):
            return True
        return os.path.exists(self.path) and not os.path.isfile(self.path) and not os.path.isdir(self.path)

    def replaces(self, path: str, name: str) -> bool:
        """Whether this is the address of a typed tensor that is being read."""
        if self.is_stream or self.format in registry.TEXT_FORMATS or path == STANDARD_STREAM:
            return False
        return os.path.realpath(path) == os.path.realpath(self.path) and name in ("", self.name)

    def with_format(self, format: str) -> Output:
        writer = registry.writer_for(format)
        if self.name and not writer.default_name:
            raise Named(f"{self}: a {format} file holds one tensor without a name; leave out :{self.name}")
        return Output(self.path, writer.full_name(self.name) or writer.default_name, format)


def parse_output(text: str) -> Output:
    """The address, and the format that its suffix names."""
    path, name = output_address(text)
    suffix = os.path.splitext(path)[1].lower()
    if suffix in registry.NEVER_WRITTEN:
        raise Named(f"{path}: tensorcli does not write {registry.NEVER_WRITTEN[suffix]} files; use .h5 or .npy")
    if os.path.isdir(path) or path.endswith("/"):
        raise Named(f"{path}: is a folder; name a file in it")
    return Output(path, name, registry.SUFFIXES.get(suffix))


class BytesWriter(Writer):
    """For a file that holds no tensor."""

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        raise NotImplementedError


class Destination:
    """One file or stream, which takes one output or, as a container, several."""

    def __init__(self, output: Output, workspace: Workspace, options: WriteOptions) -> None:
        self.output, self.workspace, self.options = output, workspace, options
        self.names: dict[str, None] = {}  # an ordered set
        self._writer: Writer | None = None

    @staticmethod
    def _writer_type(format: str | None) -> type[Writer]:
        return registry.writer_for(format) if format else BytesWriter

    def writer(self, format: str | None) -> Writer:
        if not self._writer:
            self._writer = self._writer_type(format)(self._new_file(), self.workspace, self.options.compress)
        return self._writer

    def dense(self, format: str, name: str, shape: Shape, dtype: DType) -> Sink:
        return self.writer(format).dense(name, shape, dtype)

    def check(self) -> None:
        """Refuse, before the work if possible, what would fail or do harm at the end."""

    def finish(self) -> None:
        if self._writer:
            self._writer.close()

    def abandon(self) -> None:
        if self._writer:
            self._writer.abandon()

    def _new_file(self) -> File:
        return self.workspace.scratch()


class StreamDestination(Destination):
    _outlet: Outlet | None = None
    _is_text = _is_released = False

    @property
    def outlet(self) -> Outlet:
        if not self._outlet and self.output.is_standard_output:
            self._outlet = Outlet(1, "standard output")
        elif not self._outlet:
            self._outlet = Outlet(os.open(self.output.path, os.O_WRONLY | os.O_APPEND), self.output.path)
        return self._outlet

    def dense(self, format: str, name: str, shape: Shape, dtype: DType) -> Sink:
        self._is_text = format in registry.TEXT_FORMATS
        streamed = registry.writer_for(format).streamed(self.outlet, shape, dtype)
        return streamed or super().dense(format, name, shape, dtype)

    def finish(self) -> None:
        super().finish()
        if self._writer:
            for piece in self._writer.file.pieces(0, self._writer.file.size):
                self.outlet.send(piece)

    def stage(self) -> None:
        """A redirected stream can meet a full disk, which must show before any file is replaced."""
        if self._outlet and not is_pipe(self._outlet.fd):
            self._outlet.flush()

    def release(self) -> None:
        if self._outlet:
            self._outlet.flush()
        self._is_released = True

    def abandon(self) -> None:
        super().abandon()
        if self._outlet and self._is_text and not self._is_released:
            self._outlet.break_off(POISON)
        if self.output.is_standard_output:
            return
        with suppress(OSError):
            if outlet := self._outlet:
                self._outlet = None
                os.close(outlet.fd)
            elif not self._is_released and stat.S_ISFIFO(os.stat(self.output.path).st_mode):
                # Its reader would wait for ever for a writer.
                os.close(os.open(self.output.path, os.O_WRONLY | os.O_NONBLOCK))


class FileDestination(Destination):
    def __init__(self, output: Output, workspace: Workspace, options: WriteOptions) -> None:
        super().__init__(output, workspace, options)
        self.target = os.path.realpath(output.path)  # a symbolic link is written through
        self._temporaries: list[str] = []
        self._ready: File | None = None  # what is renamed; None if the old file is changed in place
        self._old: File | None = None

    def check(self) -> None:
        if os.path.exists(self.target):
            # Outside the turn, another run's --in-place would look like a foreign lock, and ours like one to it.
            with temporary.turn_to_change(self.target), closing((old := self._open_old()).handle):
                self._adds_to(old)

    def stage(self, turns: ExitStack) -> None:
        """Everything but the last step. What is locked here stays locked until `turns` ends."""
        assert self._writer
        turns.enter_context(temporary.turn_to_change(self.target))
        self._ready = self._writer.file
        if os.path.exists(self.target):
            self._old = old = self._open_old()
            turns.enter_context(old.handle)
            if self._adds_to(old):
                if self.options.in_place and self.output.format in IN_PLACE_FORMATS:
                    old.require_space(self._writer.file.size)
                    self._ready = None
                    return
                self._ready = self._new_file()
                self._writer.merge(old, self._ready)
            temporary.copy_permissions(old, self._ready)
            system.flush_to_disk(self._ready.fd)
        turns.enter_context(self._ready.handle)  # its lock would keep the next run from changing it in place

    @property
    def is_renamed(self) -> bool:
        return self._ready is not None

    def publish(self) -> None:
        if self._ready:
            os.replace(str(self._ready.path), self.target)
            return
        assert self._writer and self._old
        self._old.handle.close()  # our lock gives way to the library's
        self._writer.merge_in_place(self._old)

    def abandon(self) -> None:
        for path in self._temporaries:
            with suppress(OSError):
                os.unlink(path)
        super().abandon()

    def _open_old(self) -> File:
        return File(open(self.target, "rb", buffering=0), self.output.path, self.target)

    def _adds_to(self, old: File) -> bool:
        """Whether the existing file is added to, or replaced whole. Refuses it if it may be neither."""
        if temporary.is_locked(old):
            raise Error("is locked by another program, which may be writing it")
        clashes = self._writer_type(self.output.format).clashes(old, list(self.names))
        if clashes is None and self.output.name.strip("/") not in ("", "data", "X") and not self.options.force:
            raise Error("already exists, and is no container to add to; --force would replace all that it holds")
        if clashes != [] and not self.options.force:
            raise Error(f"already {f'holds {listing(clashes)}' if clashes else 'exists'}; use --force to replace it")
        if not os.access(self.target, os.W_OK) or not os.fstat(old.fd).st_mode & (stat.S_IWUSR | stat.S_IWGRP):
            raise Error("is read-only")
        if clashes is not None and self._writer:
            self._writer.check_addition(old)
        return clashes is not None

    def _new_file(self) -> File:
        self._temporaries.append(path := temporary.temporary_path(self.target))
        return temporary.create_temporary(path, self.target, self.output.path)


class Outputs:
    """All the outputs of a command."""

    def __init__(self, workspace: Workspace, options: WriteOptions) -> None:
        self._workspace, self._options = workspace, options
        self._destinations: dict[str, Destination] = {}
        self._new_folders: list[str] = []
        self._swept: set[str] = set()

    def declare(self, output: Output, check: bool = True) -> None:
        key = self._key(output)
        if is_new := key not in self._destinations:
            kind = StreamDestination if output.is_stream else FileDestination
            self._destinations[key] = kind(output, self._workspace, self._options)
        destination = self._destinations[key]
        clashes = not output.name or output.name in destination.names or output.format != destination.output.format
        if clashes and not is_new and output.path != os.devnull:
            raise Named(f"{output}: two outputs have this address")
        destination.names[output.name] = None
        with about(output.path):
            if is_new and isinstance(destination, FileDestination):
                self._prepare_folder(os.path.dirname(destination.target))
            if check:
                destination.check()

    def __getitem__(self, output: Output) -> Destination:
        return self._destinations[self._key(output)]

    def check(self) -> None:
        for destination in self._destinations.values():
            with about(destination.output.path):
                destination.check()

    def commit(self) -> None:
        for destination in self._destinations.values():
            with about(destination.output.path):
                destination.finish()
        files, streams = self._of_kind(FileDestination), self._of_kind(StreamDestination)
        with ExitStack() as turns:
            for file in files:
                with about(file.output.path):
                    file.stage(turns)
            for stream in streams:
                stream.stage()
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
            for folder in reversed(self._new_folders):
                with suppress(OSError):
                    os.rmdir(folder)
        for stream in self._of_kind(StreamDestination):  # this may wait for a slow reader
            stream.abandon()

    def _of_kind[Kind: Destination](self, kind: type[Kind]) -> list[Kind]:
        """In the order of their paths, so that two commands that lock the same files cannot deadlock."""
        return [destination for _, destination in sorted(self._destinations.items()) if isinstance(destination, kind)]

    def _key(self, output: Output) -> str:
        return STANDARD_STREAM if output.is_standard_output else os.path.realpath(output.path)

    def _prepare_folder(self, folder: str) -> None:
        if not os.path.isdir(folder):
            self._prepare_folder(os.path.dirname(folder))
            with signals.held(), suppress(FileExistsError):
                os.mkdir(folder)
                self._new_folders.append(folder)
        elif self._options.sweep and folder not in self._swept:
            self._swept.add(folder)
            temporary.sweep(folder)


@contextmanager
def whole_file(output: Output, workspace: Workspace, options: WriteOptions) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that writes a file's bytes, with the same care as for a tensor."""
    with closing(Outputs(workspace, options)) as outputs:
        outputs.declare(output)
        yield lambda data: outputs[output].writer(None).file.write(data, 0)
        outputs.commit()
