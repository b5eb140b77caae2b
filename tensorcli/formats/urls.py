"""Addresses on servers. What may be a secret is taken out where one comes in, so no message or report can have it."""

import re

from tensorcli.core.errors import Located

SCHEME = r"([A-Za-z][A-Za-z0-9+-]+(?:::[A-Za-z0-9+-]+)*)://"  # one with a dot would be FILE.h5://name
SERVICES = ("s3", "gs", "http", "https")
# A query ends where a name or a slice begins.
QUERY = r"\?(.*?)((?::[:/A-Za-z_][^&=]*|\[[^&=]*\])?)"
# A password may have a slash in it. What follows the colon is none if it is a port.
USER = r"[^/?]*|[^/?:\[]*:(?!\d+(?:[/?]|$))[^@]*"
PARTS = rf"(?s)(\s*(?:-o|--[\w-]+=|\w+=)?@?){SCHEME}(?:({USER})@)?([^?]*)(?:{QUERY})?"
MARK = "***"

# The user and the query that each mark stands for, by its number.
_secrets: list[tuple[str, str]] = []


def is_url(text: str) -> bool:
    """Refuses one that no service answers to, without showing the rest of it."""
    found = re.match(SCHEME, text) if "://" in text else None
    if found and found[1] not in SERVICES:
        raise Located(f"{found[1]}:// addresses are not supported; use a file, s3://, gs://, http:// or https://")
    return bool(found)


def concealed(text: str) -> str:
    """An argument, with a mark in the place of a URL's user, password and query: https://***@host/path."""
    if "://" not in text or not (found := re.fullmatch(PARTS, text)):
        return text
    label, scheme, user, place, query, rest = found.groups("")
    if scheme in ("tcp", "tls"):  # a scheduler's
        return text
    if scheme in ("s3", "gs") and found[5] is not None:  # these have no queries: ? is part of a pattern
        place, query = f"{place}?{query}", ""
    if not (user or query) or user.startswith(MARK):
        return text
    if (user, query) not in _secrets:
        _secrets.append((user, query))
    return f"{label}{scheme}://{MARK}{_secrets.index((user, query)) or ''}@{place}{rest}"


def parts(url: str) -> tuple[str, str, str, str, str]:
    """The scheme, the user and password, the host or bucket, the path, and the query."""
    scheme, _, place = url.partition("://")
    authority, _, path = place.partition("/")
    mark, _, host = authority.rpartition("@")
    number = mark.removeprefix(MARK) or "0"
    user, query = _secrets[int(number)] if mark and number.isdecimal() and int(number) < len(_secrets) else ("", "")
    return scheme, user, host, path, query


def split(address: str) -> tuple[str, str]:
    """The URL itself, and the name or slice after it. No server is asked, so a suffix or a mark shows where it ends."""
    start = address.find("/", address.index("://") + 3)
    end = re.compile(r"\.\w+(?=/?:|\[[^/]*$)/?|(?=:[:/A-Za-z_])|(?=\[[-+\d\s:,.]*\]$)|$").search(
        address, start % (len(address) + 1)
    )
    assert end
    return address[: end.end()], address[end.end() :]
