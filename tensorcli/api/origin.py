"""The files behind lazy arrays, and the running of one job of the Python library on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from weakref import finalize

from tensorcli.api.session import Session, engine_for, open_input
from tensorcli.api.settings import MAIN, Onlooker, Outcome, Request, Settings
from tensorcli.core.errors import Error, describe_failure
from tensorcli.core.notices import as_python_warning
from tensorcli.core.passes import numpy_settings
from tensorcli.formats.inputs import Inputs
from tensorcli.ir.graph import Source, args_as_written, walk


class Origin:
    """A file that stays open for as long as any array is made from it."""

    def __init__(self, address: str, settings: Settings) -> None:
        engine = engine_for(settings._replace(device="cpu", scheduler=None), Onlooker(), may_start_processes=False)
        self.inputs = Inputs(engine.workspace, settings.reading)
        finalize(self, self.inputs.close)
        self.opened = open_input(self.inputs.open, address)
        warn_of(self.inputs.warnings)

    def make_rereadable(self) -> None:
        """An array can be computed any number of times, so what comes through a pipe or an inflater is kept."""
        for node in walk(self.opened.value.nodes, args_as_written):
            if isinstance(node, Source) and (stream := node.tensor.stream):
                stream.buffer()


@contextmanager
def as_library() -> Iterator[None]:
    """NumPy's settings are ours only for the call, and every failure that is not a fault of ours is an `Error`."""
    try:
        with numpy_settings():
            yield
    except (OSError, MemoryError, RecursionError) as error:
        raise Error(describe_failure(error)) from error


def warn_of(messages: Iterable[str]) -> None:
    for message in messages:
        as_python_warning(message)


def perform(
    body: Callable[[Session], Outcome | None],
    origins: Iterable[Origin],
    settings: Settings,
    outputs: Sequence[str] = (),
) -> Outcome:
    """A body finds its outputs in `session.outputs`, in order."""
    request = Request("save", {}, {f"{MAIN}={place}": address for place, address in enumerate(outputs)})
    with engine_for(settings, onlooker := Onlooker(), may_start_processes=False) as engine:
        session = Session(request, settings, engine, onlooker)
        for origin in origins:
            session.lenders.append(origin.inputs)
            session.budget.waits_for_servers |= origin.inputs.are_remote
            session.opened.append(origin.opened)
            if not settings.explain:
                origin.make_rereadable()
        outcome = session.perform(body)
    warn_of(outcome.warnings)
    return outcome
