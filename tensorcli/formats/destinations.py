"""Where one output file or stream is written until the end, and what it may replace."""

import os
import stat
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Literal, NamedTuple

from tensorcli.core import signals, system
from tensorcli.core.dtypes import DType, NotNumeric
from tensorcli.core.errors import Error, Located, Locked, listing
from tensorcli.core.files import File
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import Sink
from tensorcli.core.workspace import Workspace
from tensorcli.formats import registry, temporary, urls
from tensorcli.formats.address import STANDARD_STREAM
from tensorcli.formats.base import Reader, ReadOptions, Writer
from tensorcli.formats.changes import require_unchanged
from tensorcli.formats.outlet import Outlet, is_pipe
from tensorcli.formats.packing import Packing
from tensorcli.formats.turns import Turn

# Half a table looks like a whole one, so it ends in a line that no reader takes for numbers.
POISON = b"\ntensorcli failed here\n"


class WriteOptions(NamedTuple):
    force: bool = False
    compress: bool = False
    in_place: bool = False
    raw: bool = False  # the values are stored ones
    clears_leftovers: bool = True  # whether to clear the folder of what killed runs left
    shard_bytes: int | None = None
    packing: Packing = Packing()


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
    def is_remote(self) -> bool:
        return urls.is_url(self.path)

    def is_at(self, path: str) -> bool:
        return path == self.path or (all(map(os.path.exists, (path, self.path))) and os.path.samefile(path, self.path))

    def exists(self) -> bool:
        if not self.is_remote:
            return os.path.exists(self.path)
        from tensorcli.formats.remote.upload import exists

        return exists(self.path, self.format)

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
        is_there = self.is_remote or os.path.exists(self.path)
        return name in ("", self.name) and is_there and os.path.realpath(path) == os.path.realpath(self.path)

    def with_format(self, format: str) -> Output:
        writer = registry.writer_for(format)
        if self.name and not writer.default_name:
            raise Located(f"{self}: a {format} file holds one tensor without a name; leave out :{self.name}")
        return Output(self.path, writer.full_name(self.name) or writer.default_name, format)


class Collection(NamedTuple):
    """Tensors that are written as a whole, such as a model. An older one in their place must not mix with them."""

    group: str
    others: Literal["merge", "replace"] | None  # what is to become of the tensors there that they lack
    scopes: tuple[str, ...] = ()  # if they are several such wholes, the group of each


class BytesWriter(Writer):
    """For a file that holds no tensor."""

    def dense(self, name: str, shape: Shape, dtype: DType) -> Sink:
        raise NotImplementedError


class Destination:
    """One file or stream, which takes one output or, as a container, several."""

    def __init__(self, output: Output, workspace: Workspace, options: WriteOptions) -> None:
        self.output, self.workspace, self.options = output, workspace, options
        self.names: dict[str, None] = {}  # an ordered set
        self.collection: Collection | None = None
        self._writer: Writer | None = None

    @staticmethod
    def _writer_type(format: str | None) -> type[Writer]:
        return registry.writer_for(format) if format else BytesWriter

    def writer(self, format: str | None) -> Writer:
        if not self._writer:
            self._writer = self._new_writer(format)
            self._writer.packing = self.options.packing
            self._writer.keeps_encoding, self._writer.shard_bytes = self.options.raw, self.options.shard_bytes
            self._prepare(self._writer)
        return self._writer

    def _new_writer(self, format: str | None) -> Writer:
        return self._writer_type(format)(self._new_file(), self.workspace, self.options.compress)

    def _prepare(self, writer: Writer) -> None:
        """Tell a new writer of what it is to join."""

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
            self._writer.stand_alone()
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
    def __init__(self, output: Output, workspace: Workspace, options: WriteOptions, target: str) -> None:
        """`target` is the output's real path, so that a link is written through, or what stands for an upload."""
        super().__init__(output, workspace, options)
        self.target = target
        self._temporaries: list[str] = []
        self._is_new = False
        self._ready: File | None = None  # what is renamed into place
        self._change_in_place: Callable[[], None] | None = None

    def _prepare(self, writer: Writer) -> None:
        if self.collection and self.collection.others == "replace":
            writer.replaced_group = writer.full_name(self.collection.group)
        writer.renews_attributes = bool(self.collection and self.collection.others != "merge")
        if os.path.isfile(self.target):
            with closing((old := self._open_old()).handle):
                writer.expect(old)

    def check(self) -> None:
        if os.path.exists(self.target):
            # Outside the turn, another run's --in-place would look like a foreign lock, and ours like one to it.
            with Turn(self.target), closing((old := self._open_old()).handle):
                self._adds_to(old)

    def stage(self, turn: Turn, held: ExitStack) -> None:
        """Everything but the last step. What is locked here stays locked until `held` ends."""
        assert self._writer
        self._ready = self._writer.file
        held.enter_context(self._ready.handle)  # left open, it would look to the next run like a writer
        if not os.path.exists(self.target):
            self._is_new = True
            self._writer.stand_alone()
            return
        turn.may_be_long()
        held.enter_context((old := self._open_old()).handle)
        if self._adds_to(old):
            if self.options.in_place and (change := self._writer.open_in_place(old)):
                self._ready, self._change_in_place = None, change
                return
            self._ready, before = self._new_file(), os.fstat(old.fd)
            held.enter_context(self._ready.handle)
            self._writer.merge(old, self._ready)
            require_unchanged(os.stat(self.target), before)
        else:
            self._writer.stand_alone()
        temporary.copy_permissions(old, self._ready)
        system.flush_to_disk(self._ready.fd)

    def publish_if_new(self) -> bool:
        """A new file that nothing could be added to needs no turn. Gives whether it is in place."""
        if not self._writer or self._writer.default_name:
            return False
        signals.raise_if_received()
        with signals.held():
            if is_done := system.rename_if_absent(str(self._writer.file.path), self.target):
                self._temporaries.clear()
                self._writer.file.handle.close()
        return is_done

    @property
    def is_renamed(self) -> bool:
        return self._ready is not None

    def publish(self) -> None:
        if self._ready and self._writer:
            with self._writer.publishing(self.target):
                if not (self._is_new and system.rename_if_absent(str(self._ready.path), self.target)):
                    if self._is_new and os.path.exists(self.target) and not self.options.force:
                        raise Error("was made by another command meanwhile; use --force to replace it")
                    os.replace(str(self._ready.path), self.target)
        elif self._change_in_place:
            self._change_in_place()

    def abandon(self) -> None:
        for path in self._temporaries:
            temporary.remove(path)
        super().abandon()

    def _open_old(self) -> File:
        return File(open(self.target, "rb", buffering=0), self.output.path, self.target)

    def _adds_to(self, old: File) -> bool:
        """Whether the existing file is added to, or replaced whole. Refuses it if it may be neither."""
        if temporary.is_locked(old):
            raise Locked
        clashes = self._clashes(old)
        if clashes is not None and system.is_open_for_writing(old.fd):
            raise Error("is open for writing in another program, whose changes would be lost")
        names_a_member = not self.collection and self.output.name.strip("/") not in ("", "data", "X")
        if clashes is None and names_a_member and not self.options.force:
            raise Error("already exists, and is no container to add to; --force would replace all that it holds")
        if clashes != [] and not self.options.force:
            raise Error(f"already {f'holds {listing(clashes)}' if clashes else 'exists'}; use --force to replace it")
        if not os.access(self.target, os.W_OK) or not os.fstat(old.fd).st_mode & (stat.S_IWUSR | stat.S_IWGRP):
            raise Error("is read-only")
        if clashes is not None and self._writer:
            self._writer.check_addition(old)
        return clashes is not None

    def _clashes(self, old: File) -> list[str] | None:
        """The tensors that would be replaced; None if the whole file would be."""
        writer, (group, others, scopes) = self._writer_type(self.output.format), self.collection or ("", "merge", ())
        if others == "replace":
            return self._tensors_in(old, [group]) if group and writer.clashes(old, []) is not None else None
        clashes = writer.clashes(old, list(self.names))
        is_unsettled = clashes is not None and self.options.force and not others
        if is_unsettled and (lacking := self._tensors_in(old, scopes or [group], self.names)):
            raise Error(
                f"also holds {listing(lacking)}; add --merge to keep what the result lacks, or --replace to drop it"
            )
        return clashes

    def _tensors_in(self, old: File, groups: Sequence[str], but: Container[str] = ()) -> list[str]:
        """By the names that an output would give them."""
        writer = self._writer_type(self.output.format)
        starts = tuple(f"{writer.full_name(group)}/" if group else "" for group in groups)
        with closing(registry.reader_for(old)(old, self.workspace, ReadOptions())) as reader:
            names = {writer.full_name(name) or writer.default_name: name for name in reader.names()}
            names = {full: name for full, name in names.items() if full not in but}
            return [
                full
                for full, name in names.items()
                if f"{full}/".startswith(starts) and _may_hold_numbers(reader, name)
            ]

    def _new_file(self) -> File:
        self._temporaries.append(path := temporary.temporary_path(self.target))
        return temporary.create_temporary(path, self.target, self.output.path)


def _may_hold_numbers(reader: Reader, name: str) -> bool:
    try:
        reader.open(name)
    except Error as error:
        return not isinstance(error, NotNumeric)
    return True
