"""The one call that the command line makes."""

import re

from tensorcli.api import commands
from tensorcli.api.session import engine_for
from tensorcli.api.settings import Onlooker, Outcome, Request, Settings
from tensorcli.core.errors import UsageError


def run(request: Request, settings: Settings, onlooker: Onlooker) -> Outcome:
    if settings.skip_existing and not settings.each:
        raise UsageError("--skip-existing needs --each.")
    if settings.each:
        from tensorcli.api import batch

        return batch.run(request, settings, onlooker)
    for address in request.outputs.values():
        if field := re.search(r"\{(stem|name|parent)\}", address):
            raise UsageError(f"{field[0]} in an output needs --each.")
    with engine_for(settings, onlooker) as engine:
        return commands.perform(request, settings, engine, onlooker)
