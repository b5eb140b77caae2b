"""What each command does, as a function of a session and its arguments. Only the one that runs is imported."""

from functools import partial
from importlib import import_module

from tensorcli.api.session import Session
from tensorcli.api.settings import Onlooker, Outcome, Request, Settings
from tensorcli.execute.engine import Engine

BODIES = {
    "sort": "sort.sort",
    "unsort": "sort.unsort",
    "argmax": "search.argmax",
    "argmin": "search.argmin",
    "where": "search.where",
    "csr-pack": "csr.pack",
    "csr-resize": "csr.resize",
    "csr-unpack": "csr.unpack",
    "eval": "evaluate.evaluate",
    "info": "info.info",
    "show": "show.show",
    "plot": "plot.plot",
    "diff": "diff.diff",
    "check": "check.check",
    "convert": "convert.convert",
    "concat": "concat.concat",
}


def perform(request: Request, settings: Settings, engine: Engine, onlooker: Onlooker) -> Outcome:
    module, _, name = f"{__name__}.{BODIES[request.command]}".rpartition(".")
    body = partial(getattr(import_module(module), name), **request.arguments)
    return Session(request, settings, engine, onlooker).perform(body)
