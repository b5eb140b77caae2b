"""Outputs appear whole or not at all: they are written under temporary names, and renamed together at the end."""

import os
import signal
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from tensorcli.core.dtypes import DType
from tensorcli.core.errors import Error, Named, about, listing
from tensorcli.core.files import File
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Sink
from tensorcli.core.workspace import Workspace
from tensorcli.formats import registry, temporary
from tensorcli.formats.address import STANDARD_STREAM, output_address
from tensorcli.formats.base import Writer
from tensorcli.formats.outlet import Outlet

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class WriteOptions(NamedTuple):
    force: bool = False
    compress: bool = False
    in_place: bool = False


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

    def with_format(self, format: str) -> "Output":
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
    _is_text = False

    @property
    def outlet(self) -> Outlet:
        if not self._outlet and self.output.is_standard_output:
            self._outlet = Outlet(1, "standard output")
        elif not self._outlet:
            self._outlet = Outlet(os.open(self.output.path, os.O_WRONLY | os.O_APPEND), self.output.path)
        return self._outlet

    def dense(self, format: str, name: str, shape: Shape, dtype: DType) -> Sink:
        self._is_text = format in registry.TEXT_FORMATS
        return registry.writer_for(format).streamed(self.outlet, shape, dtype) or super().dense(
            format, name, shape, dtype
        )

    def finish(self) -> None:
        super().finish()
        if self._writer:
            for piece in self._writer.file.pieces(0, self._writer.file.size):
                self.outlet.send(piece)

    def release(self) -> None:
        if outlet := self._outlet:
            self._outlet = None
            outlet.flush()
            if outlet.fd != 1:
                os.close(outlet.fd)

    def abandon(self) -> None:
        super().abandon()
        if self._is_text and self._outlet and self._outlet.started:
            # Half a table looks like a whole one, so it ends in a line that no reader takes for numbers.
            with suppress(OSError):
                os.set_blocking(self._outlet.fd, False)
                try:
                    os.write(self._outlet.fd, b"\ntensorcli failed here\n")
                finally:
                    os.set_blocking(self._outlet.fd, True)


class FileDestination(Destination):
    def __init__(self, output: Output, workspace: Workspace, options: WriteOptions) -> None:
        super().__init__(output, workspace, options)
        self.target = os.path.realpath(output.path)  # a symbolic link is written through
        self._temporaries: list[str] = []
        self._ready: File | None = None

    def check(self) -> None:
        if os.path.exists(self.target):
            with ExitStack() as turn:
                if self.options.in_place:  # another run's turn would look like a foreign lock
                    turn.enter_context(temporary.turn_to_change(self.target))
                self._container()

    def stage(self) -> None:
        """Everything but the rename. The caller holds the turn to change the target."""
        assert self._writer
        self._ready = self._writer.file
        if not os.path.exists(self.target):
            return
        if (old := self._container()) and self.options.in_place:
            self._ready = None
            old.handle.close()
            self._writer.merge_in_place(old)
            return
        if old:
            self._ready = self._new_file()
            self._writer.merge(old, self._ready)
        os.fsync(self._ready.fd)

    def publish(self) -> None:
        if self._ready and self._ready.path:
            os.replace(self._ready.path, self.target)

    def abandon(self) -> None:
        super().abandon()
        for path in self._temporaries:
            with suppress(OSError):
                os.unlink(path)

    def _container(self) -> File | None:
        """The existing file if it is to be added to, or None if it is to be replaced whole."""
        old = File(open(self.target, "rb", buffering=0), self.output.path, self.target)  # noqa: SIM115
        if temporary.is_locked(old):
            raise Error("is locked by another program, which may be writing it")
        clashes = self._writer_type(self.output.format).clashes(old, list(self.names))
        if clashes != [] and not self.options.force:
            raise Error(f"already {f'holds {listing(clashes)}' if clashes else 'exists'}; use --force to replace it")
        if not os.access(self.target, os.W_OK) or not os.stat(self.target).st_mode & (stat.S_IWUSR | stat.S_IWGRP):
            raise Error("is read-only")
        if clashes is not None and self._writer:
            self._writer.check_addition(old)
        return None if clashes is None else old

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
        key, is_new = self._key(output), self._key(output) not in self._destinations
        if is_new:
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
        destinations = [destination for _, destination in sorted(self._destinations.items())]
        files = [destination for destination in destinations if isinstance(destination, FileDestination)]
        for destination in destinations:
            with about(destination.output.path):
                destination.finish()
        with ExitStack() as turns:
            for file in files:  # in the order of their paths, so that two commands cannot deadlock
                with about(file.output.path):
                    turns.enter_context(temporary.turn_to_change(file.target))
                    if self._options.in_place:
                        turns.enter_context(signals_held())
                    file.stage()
            with signals_held():
                for file in files:
                    with about(file.output.path):
                        file.publish()
        for destination in destinations:
            if isinstance(destination, StreamDestination):
                destination.release()

    def close(self) -> None:
        """Remove whatever was not committed."""
        with signals_held():
            for destination in self._destinations.values():
                destination.abandon()
            for folder in reversed(self._new_folders):
                with suppress(OSError):
                    os.rmdir(folder)

    def _key(self, output: Output) -> str:
        return STANDARD_STREAM if output.is_standard_output else os.path.realpath(output.path)

    def _prepare_folder(self, folder: str) -> None:
        if not os.path.isdir(folder):
            self._prepare_folder(os.path.dirname(folder))
            with suppress(FileExistsError):
                os.mkdir(folder)
                self._new_folders.append(folder)
        elif folder not in self._swept:
            self._swept.add(folder)
            temporary.sweep(folder)


@contextmanager
def whole_file(output: Output, workspace: Workspace, options: WriteOptions) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that writes a file's bytes, with the same care as for a tensor."""
    with closing(Outputs(workspace, options)) as outputs:
        outputs.declare(output)
        yield lambda data: outputs[output].writer(None).file.write(data, 0)
        outputs.commit()


@contextmanager
def signals_held() -> Iterator[None]:
    """Put off the signals that end a command until a short step is whole."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
