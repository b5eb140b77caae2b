"""`convert --all` between two files of one format, which keeps what no tensor could stand for too."""

from collections.abc import Iterable, Mapping

from tensorcli.api.members import Listed
from tensorcli.api.session import Session
from tensorcli.api.settings import MAIN
from tensorcli.core.errors import Error, about
from tensorcli.formats import registry
from tensorcli.formats.base import Reader
from tensorcli.formats.destinations import Collection, Output


def carried(session: Session, reader: Reader, listed: Iterable[Listed], is_all: bool) -> dict[str, str] | None:
    """The members that are copied as they are, each with the whole that it is part of. None if the formats differ."""
    settings, target = session.settings, session.container_outputs()[MAIN]
    kind, is_altered = registry.writer_for(str(target.format)), settings.only + settings.skip + settings.rename
    if not kind.carries(reader) or (target.format == "h5ad" and (is_altered or target.name or not is_all)):
        return None
    found = {it.name: it.name for it in listed if it.may_be_passed_over}
    if not (is_altered or settings.dtype):
        wholes = ((it.name, kind.whole_of(reader, it.name, isinstance(it.header, Error))) for it in listed)
        found |= {name: whole for name, whole in wholes if whole}
    return found


def copy_the_rest(
    session: Session, reader: Reader, wholes: list[str], places: Mapping[str, Output], collection: Collection
) -> None:
    """`places` has the output of each tensor, group and whole."""
    format = str(places[""].format)
    names = {old: registry.writer_for(format).full_name(new.name) for old, new in places.items()}
    for name in wholes:
        session.results.add_output(places[name]._replace(name=names[name]), collection)
    if writer := session.results.writer(places[""].with_format(format)):
        with about(reader.name):
            for name in wholes:
                writer.carry(reader, name, names[name])
            writer.complete_from(reader, names)
