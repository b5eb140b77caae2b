"""`--only`, `--skip`, `--apply` and `--rename`: which of a container's tensors, and under which names."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from functools import cache

from tensorcli.api.settings import Settings
from tensorcli.core.errors import Error, UsageError, listing


@cache
def _compiled(glob: str) -> re.Pattern[str]:
    """With a group for each star."""
    return re.compile(
        "(.*)".join(fnmatch.translate(part)[: -len(r"\z")] for part in glob.lstrip("/").split("*")), re.DOTALL
    )


def matched(globs: Iterable[str], name: str, group: str = "") -> tuple[str, ...] | None:
    """What each star of the first glob that fits stands for. It may fit the whole name, or what follows the `group`."""
    names = name.removeprefix(group).lstrip("/"), name.lstrip("/")
    return next((found.groups() for glob in globs for own in names if (found := _compiled(glob).fullmatch(own))), None)


def is_chosen(settings: Settings, name: str, group: str = "") -> bool:
    is_wanted = not settings.only or matched(settings.only, name, group) is not None
    return is_wanted and matched(settings.skip, name, group) is None


def require_match(option: str, globs: Sequence[str], names: Sequence[str], group: str = "") -> None:
    """A glob that fits nothing is a typo."""
    for glob in globs:
        if all(matched([glob], name, group) is None for name in names):
            raise Error(f"{option} {glob} matches no tensor; there are {listing(names, 4)}")


def renamed(settings: Settings, name: str) -> str:
    for pattern, replacement in settings.rename:
        try:
            name = re.sub(pattern, replacement, name)
        except (re.PatternError, IndexError) as error:
            raise UsageError(f"--rename {pattern} {replacement}: {error}.") from None
    return name
