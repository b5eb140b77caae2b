"""Start the command, and spend as little as possible on starting and stopping Python."""

import _signal  # type: ignore[import-not-found]  # `signal` takes 2 ms to import, and Ctrl-C may come meanwhile
import gc
import os
import sys

# Until a command has something to clean up, Ctrl-C simply ends it. Python's own handler would print a traceback.
if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the threads are ours; starting its pool would only cost time
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # it was closed, so the next file would get its number and our text
            null = os.open(os.devnull, os.O_WRONLY if fd == 2 else os.O_RDONLY)  # writing a result must still fail
            setattr(sys, name, os.fdopen(null, "w" if fd else "r"))
    from tensorcli.cli.main import run

    os._exit(run(sys.argv[1:]))  # everything is closed and flushed, so tearing the interpreter down gains nothing


if __name__ == "__main__":
    main()
