"""A store is a folder. A new one is made beside the old, and the two then change places in one step."""

import os
import shutil
from contextlib import ExitStack, suppress
from itertools import product

from tensorcli.core import system
from tensorcli.core.errors import Error, listing
from tensorcli.core.folders import LocalFolder
from tensorcli.formats import registry, temporary
from tensorcli.formats.base import ReadOptions, Writer
from tensorcli.formats.destinations import FileDestination
from tensorcli.formats.turns import Turn
from tensorcli.formats.zarr import metadata
from tensorcli.formats.zarr.reader import ZarrReader
from tensorcli.formats.zarr.writer import ROOT, ZarrWriter, consolidate, write_json


class StoreDestination(FileDestination):
    _store = ""  # what takes the target's place

    def _new_writer(self, format: str | None) -> Writer:
        kind = self._writer_type(format)
        assert issubclass(kind, ZarrWriter)
        old = self._old()
        return kind(self._new_folder(), self.output.path, self.workspace, old if old and self._joins(old) else None)

    def _new_folder(self) -> str:
        self._temporaries.append(path := temporary.temporary_path(self.target))
        os.mkdir(path, 0o700 if os.path.exists(self.target) else 0o777)
        return path

    def _old(self) -> ZarrReader | None:
        if not os.path.exists(self.target) or (os.path.isdir(self.target) and not os.listdir(self.target)):
            return None
        if not registry.is_store(self.target):
            raise Error("already exists, and is no Zarr store; remove it, or write elsewhere")
        return ZarrReader(LocalFolder(self.target), self.workspace, ReadOptions())

    @property
    def _is_replacing(self) -> bool:
        return bool(self.collection and self.collection.others == "replace")

    @property
    def _group(self) -> str:
        return ZarrWriter.full_name(self.collection.group) if self.collection else ""

    def _joins(self, old: ZarrReader) -> bool:
        return old.names() != [""] and ROOT not in self.names and not (self._is_replacing and not self._group)

    def check(self) -> None:
        if old := self._old():
            self._giving_way(old)

    def _giving_way(self, old: ZarrReader) -> list[str]:
        """What goes of the old store. Refuses what may not."""
        held, force = old.names(), self.options.force
        if not os.access(self.target, os.W_OK):
            raise Error("is read-only")
        if not self._joins(old):
            main = [name for name in held if not old.is_incidental(name)]
            if (
                not self._is_replacing
                and ROOT in self.names
                and (len(main) > 1 or any(it.count("/") > 1 for it in main))
            ):
                raise Error(f"is a group that holds {listing(main)}; name an array, as in {self.output.path}:/new")
            if not force:
                raise Error("already exists; use --force to replace it")
            return [""]
        staying = [it for it in held if not (self._is_replacing and f"{it}/".startswith(f"{self._group}/"))]
        for name, other in product(self.names, staying):
            if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
                raise Error(f"{name} would lie in or around {other}; write to another name")
        scopes = [
            f"{ZarrWriter.full_name(it)}/" for it in (self.collection and self.collection.scopes) or [self._group]
        ]
        covered = [name for name in held if f"{name}/".startswith(tuple(scopes))] if self.collection else []
        clashes = covered if self._is_replacing else [name for name in held if name in self.names]
        if clashes and not force:
            raise Error(f"already holds {listing(clashes)}; use --force to replace it")
        lacking = [name for name in covered if name not in self.names and not old.is_incidental(name)]
        if lacking and force and self.collection and not self.collection.others:
            raise Error(
                f"also holds {listing(lacking)}; add --merge to keep what the result lacks, or --replace to drop it"
            )
        return [self._group] if self._is_replacing else clashes

    def stage(self, turn: Turn, held: ExitStack) -> None:
        writer = self._writer
        assert isinstance(writer, ZarrWriter)
        self._store = writer.folder
        turn.may_be_long()
        if (old := self._old()) and (gone := self._giving_way(old)) != [""]:
            self._merge(writer, old, gone)
        else:
            writer.stand_alone()
        if os.path.exists(self.target):
            shutil.copymode(self.target, self._store)
            with suppress(OSError):
                os.chown(self._store, -1, os.stat(self.target).st_gid)
            system.flush_folder(self._store)

    def _merge(self, writer: ZarrWriter, old: ZarrReader, gone: list[str]) -> None:
        """What stays of the old store is linked into the new one, and not copied."""
        if old.root.version != writer.version or any(
            old.node(it)
            for it in writer.layouts
            if it not in self.names and not f"{it}/".startswith(tuple(f"{own}/" for own in gone))
        ):
            raise Error("was changed by another command meanwhile; nothing is written, so run this again")
        new = ZarrReader(LocalFolder(self._store), self.workspace, ReadOptions())
        left_out = {self.target + name for name in gone}
        for name in {*new.groups()} & {*old.groups()} - {*gone}:
            own, added = old.tree[name], new.tree[name]
            left_out |= {f"{self.target}/{own.key}", f"{self.target}{name}/.zattrs", f"{self.target}{name}/.zmetadata"}
            attributes = (
                own.attributes | added.attributes if writer.renews_attributes else added.attributes | own.attributes
            )
            for key, document in metadata.documents(writer.version, attributes).items():
                write_json(f"{self._store}{name}/{key}", document)
        shutil.copytree(
            self.target,
            self._store,
            symlinks=True,
            ignore=lambda folder, names: [name for name in names if f"{folder}/{name}" in left_out],
            copy_function=_link_or_copy,
            dirs_exist_ok=True,
        )
        for name in {*new.groups()} & {*old.groups()}:
            if old.tree[name].document.get("consolidated_metadata") or os.path.exists(
                f"{self.target}{name}/.zmetadata"
            ):
                consolidate(self._store + name, self.workspace)

    @property
    def is_renamed(self) -> bool:
        return False  # it may yet be refused

    def publish(self) -> None:
        if not os.path.exists(self.target) or not os.listdir(self.target):
            os.rename(self._store, self.target)
        elif not system.exchange(self._store, self.target):
            raise Error("cannot be changed in one step on this file system; write to a new name")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        shutil.copy2(source, target)
