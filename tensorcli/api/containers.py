"""`--all`: work on each tensor of a container, and write the results as another."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from tensorcli.api import copying
from tensorcli.api.choosing import matched, renamed, require_match
from tensorcli.api.members import key_of, members_at
from tensorcli.api.reports import Opened
from tensorcli.api.session import Session, value_of
from tensorcli.api.settings import MAIN
from tensorcli.core.dtypes import kind
from tensorcli.core.errors import Error, Located, UnknownName, UsageError, about, listing, stems_from, suggestion
from tensorcli.formats import registry
from tensorcli.formats.address import split_label
from tensorcli.formats.destinations import Collection, Output
from tensorcli.ir.value import Value

type Others = Literal["merge", "replace"] | None


class Member(NamedTuple):
    name: str
    address: str
    key: str  # its name within the address
    value: Value
    stars: tuple[str, ...] | None  # what each * of --apply matched; None if it is only to be copied


@contextmanager
def naming(member: Member) -> Iterator[None]:
    """An error that points into the program must also say which tensor it was run on."""
    try:
        yield
    except Error as error:
        if isinstance(error, UsageError) or stems_from(error, UnknownName) or str(error).startswith(member.address):
            raise
        raise Located(f"{member.address}: {error}") from error


class Container:
    """The first input. Without `--apply`, those that it `can_take` are worked on."""

    def __init__(self, session: Session, address: str, can_take: Callable[[Value, Sequence[Value]], bool]) -> None:
        inputs, settings, (_, address) = session.inputs, session.settings, split_label(address)
        if inputs.is_sliced(address):
            raise Located(f"{address}: --all works on whole tensors and takes no slice; leave out one or the other")
        listed, group = members_at(session, address), inputs.group(address)
        self._session, self._left_out = session, list[str]()
        self._reader = inputs.reader(listed[0].path if listed else inputs.path_of(address))
        is_a_copy = session.command == "convert" and settings.everything and listed and inputs.is_container(address)
        self._carried = copying.carried(session, self._reader, listed, not group) if is_a_copy else None
        self._skipped = [it.name for it in listed if it.may_be_passed_over]
        if len(self._skipped) == len(listed) and not self._carried:
            raise Error(f"{address}: holds no numeric tensor" + " that is not skipped" * bool(settings.skip))
        self._names = {it.name for it in listed}
        self._start = group if inputs.is_container(address) else f"{listed[0].name}/"  # how the names in it begin
        taken = (it for it in listed if not it.may_be_passed_over and it.name not in (self._carried or ()))
        found = [inputs.member(it.path, it.name, is_named=session.command == "convert") for it in taken]
        values = [*map(value_of, found)]
        session.opened += [
            Opened(self._reader.label(it.name), None, it, value) for it, value in zip(found, values, strict=True)
        ]
        # What describes the other tensors' axes is only copied, unless there are no others.
        self._coordinates = {it.name for it in found if it.names and self._reader.is_incidental(it.name)}
        self._coordinates = self._coordinates if len(self._coordinates) < len(found) else set()
        # A model's step counts and token ids are not weights.
        self._floats = [value for value in values if kind(value.dtype) == "f"]
        with about(address):
            require_match("--apply", settings.apply, [it.name for it in found], group)
        self.members = [
            Member(
                it.name,
                self._reader.label(it.name),
                key_of(it.name, group, self._names),
                value,
                matched(settings.apply, it.name, group)
                if settings.apply
                else ()
                if can_take(value, self._floats) and it.name not in self._coordinates
                else None,
            )
            for it, value in zip(found, values, strict=True)
        ]
        if not any(member.stars is not None for member in self.members) and not self._carried:
            raise Error(f"{address}: holds no tensor that {session.command} can take")

    def write(
        self,
        work: Callable[[Member], Mapping[str, Value]] | None,
        others: Others = None,
        scopes: Sequence[str] = (),
        needs_sparse: bool = False,
    ) -> None:
        """`work` gives a result for each role of output. An output's :NAME is the group that the tensors go under."""
        session, settings, targets = self._session, self._session.settings, self._session.container_outputs()
        others = others or ("merge" if settings.merge else "replace" if settings.replace else None)
        for target in targets.values():
            writer = registry.writer_for(str(target.format))
            if (
                not writer.default_name
                or (needs_sparse and target.format == "npz" and len(self.members) > 1)
                or needs_sparse > writer.holds_sparse
            ):
                kinds = ".h5" if needs_sparse else ".h5, .nc, .zarr, .npz or .safetensors"
                raise Located(f"{target}: --all needs a container to write to: {kinds}")
        collections = {role: Collection(it.name.strip("/"), others, tuple(scopes)) for role, it in targets.items()}
        for member, name in self._named():
            with naming(member):
                results = work(member) if work and member.stars is not None else {}
            for role, target in targets.items():
                if role in results or role != "indices":
                    self._add(member, results.get(role), role, _under(target, name), collections[role])
        ranks = {len(member.value.shape) for member in self.members}
        if (chunks := session.results.packing.chunks) and not work and len(chunks) not in ranks:
            raise Error(f"--chunks has {len(chunks)} lengths, and no tensor has so many axes")
        if work and (unchanged := sum(member.stars is None for member in self.members)):
            session.facts["copied unchanged"] = unchanged
        if self._carried is not None:
            self._copy_the_rest(targets[MAIN], collections[MAIN], [*dict.fromkeys(self._carried.values())])
            return
        for target in targets.values():
            self._describe_groups(target)
        self._warn()

    def _copy_the_rest(self, target: Output, collection: Collection, wholes: list[str]) -> None:
        known = set(wholes)
        wholes = [it for it in wholes if not any(it[:end] in known for end, mark in enumerate(it) if mark == "/")]
        names = (*(member.name for member in self.members), *wholes, *self._groups())
        places = {it: _under(target, it and renamed(self._session.settings, it.lstrip("/"))) for it in names}
        copying.copy_the_rest(self._session, self._reader, wholes, places, collection)

    def _named(self) -> Iterator[tuple[Member, str]]:
        owners: dict[str, Member] = {}
        for member in self.members:
            name = renamed(self._session.settings, member.name.lstrip("/"))
            if self._session.settings.rename and not name.strip("/"):
                raise Error(f"--rename leaves nothing of the name {member.name}")
            if (other := owners.setdefault(name, member)) is not member:
                raise Error(f"{other.name} and {member.name} would both be called {name}")
            yield member, name

    def _add(self, member: Member, result: Value | None, role: str, target: Output, collection: Collection) -> None:
        session, value = self._session, result or member.value
        output = session.outputs[f"{role} {member.name}"] = target.with_format(str(target.format))
        session.results.add_output(output, collection)
        keeps_dtype = (
            session.dtype and kind(session.dtype) == "f" and self._floats and kind(value.dtype) != "f" and not result
        )
        is_coordinate = output.format == "netcdf" and member.name in self._coordinates
        is_copy = is_coordinate or (session.settings.apply and member.stars is None)
        value = value if keeps_dtype or is_copy or role == "indices" else session.as_asked(value)
        # A .npz has one sparse matrix at most, without a name.
        may_stay_sparse = len(self._names) == 1 or output.format != "npz" or not target.name
        session.results.add(role, output, value, may_stay_sparse)
        if member.name and not result:
            self._left_out += session.results.describe(output, output.name, self._reader.attributes(member.name))

    def _groups(self) -> Iterator[str]:
        """Those that the address covers or lies in. With `--only` and `--skip`, they must hold something."""
        is_choosy = self._session.settings.only + self._session.settings.skip
        for group in self._reader.groups():
            is_covered = self._start.startswith(f"{group}/") or group.startswith(self._start)
            if not group or (is_covered and (not is_choosy or any(it.startswith(f"{group}/") for it in self._names))):
                yield group

    def _describe_groups(self, target: Output) -> None:
        for group in self._groups():
            name = _under(target, group and renamed(self._session.settings, group.lstrip("/"))).name
            self._left_out += self._session.results.describe(target, name, self._reader.attributes(group))

    def _warn(self) -> None:
        links = [name for name in self._reader.aliases() if name.startswith(self._start) and name not in self._names]
        for what, names in (
            ("what is not a numeric tensor", self._skipped),
            ("links to what has another name", links),
            ("attributes that the output cannot carry", dict.fromkeys(self._left_out)),
        ):
            if names:
                self._session.warn(f"left out {what}: {listing(names)}")


def _under(target: Output, name: str) -> Output:
    """A member's place in the output. Bytes that are not UTF-8, which few formats allow, are spelt out."""
    name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return target._replace(name=f"{target.name}/{name.lstrip('/')}".strip("/"))


class Companion:
    """A further input, which gives each member a tensor: its namesake in a container, or that at an address."""

    def __init__(self, session: Session, text: str) -> None:
        self._session, self._text, self._address = session, text, split_label(text)[1]
        self._namesakes: dict[str, str] | None = None
        self._same: Value | None = None
        if FIELD.search(text):
            return
        if not session.inputs.is_container(self._address):
            self._same = session.open(text)
            return
        self._path, group = session.inputs.path_of(self._address), session.inputs.group(self._address)
        reader = session.inputs.reader(self._path)
        names = {name: name for name in reader.names()} | dict(reader.aliases())
        self._namesakes = {key_of(name, group, names): own for name, own in names.items() if name.startswith(group)}

    def of(self, member: Member) -> Value:
        if self._same:
            return self._same
        if self._namesakes is None:
            return self._session.open(FIELD.sub(lambda field: _filled(field[1], member), self._text))
        if (name := self._namesakes.get(member.key)) is None:
            hint = suggestion(member.key, self._namesakes) or "; leave it out with --skip, or copy it with --apply"
            raise Located(f"{self._address}: lacks {member.key}{hint}")
        found = self._session.inputs.member(self._path, name)
        self._session.opened.append(Opened(found.reader.label(name), None, found, value := value_of(found)))
        return value


FIELD = re.compile(r"\{(tensor|[0-9]+)\}")


def _filled(field: str, member: Member) -> str:
    if field == "tensor":
        return member.key
    if not 0 < int(field) <= len(member.stars or ()):
        raise Error(f"{{{field}}} stands for what a * of --apply matched, and there is no such *")
    return (member.stars or ())[int(field) - 1]
