"""The one call that the command line makes."""

import re

from tensorcli.api import commands
from tensorcli.api.session import engine_for
from tensorcli.api.settings import Onlooker, Outcome, Request, Settings, exclusive
from tensorcli.core.errors import UsageError
from tensorcli.formats.registry import TEXT_FORMATS

LOOKING = ("info", "diff", "check")


def _refuse_idle_options(request: Request, settings: Settings) -> None:
    of_containers = ("merge", "replace", "apply", "rename") + ("only", "skip") * (request.command not in LOOKING)
    needs = {"skip_existing": ("--each", settings.each), "offset": ("--as", settings.layout)}
    for name, (option, is_given) in (needs | dict.fromkeys(of_containers, ("--all", settings.everything))).items():
        if getattr(settings, name) and not is_given:
            raise UsageError(f"--{name.replace('_', '-')} needs {option}.")
    exclusive(merge=settings.merge, replace=settings.replace)
    exclusive(print=settings.printed, json=settings.as_json and not settings.explain)
    if settings.printed is not None and settings.to not in (None, *TEXT_FORMATS):
        raise UsageError("With --print, --to is csv, tsv or json.")


def run(request: Request, settings: Settings, onlooker: Onlooker) -> Outcome:
    _refuse_idle_options(request, settings)
    if settings.each:
        from tensorcli.api import batch

        return batch.run(request, settings, onlooker)
    for address in request.outputs.values():
        if field := re.search(r"\{(stem|name|parent)\}", address):
            raise UsageError(f"{field[0]} in an output needs --each.")
    with engine_for(settings, onlooker) as engine:
        return commands.perform(request, settings, engine, onlooker)
