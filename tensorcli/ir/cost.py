"""The one measure by which ways are compared: the bytes that they move through files, with a price for each call.

The prices are ratios measured on a warm page cache, where a call takes as long as moving 8 KiB. They shrink with the
budget's blocks, so that a small budget takes the same ways on small tensors as a large one does on large ones.
"""

from collections.abc import Mapping

from tensorcli.core.budget import Budget

# What each byte costs, where moving it to or from a file costs 1.
INTO_MEMORY = 0.5  # copying it to an array that later passes read for nothing
THROUGH_SCRATCH = 2  # writing it and reading it back
DECODING = 8  # inflating it
# A short write costs memory so many times less than it costs a file.
CALLS_IN_MEMORY = 512


def of_runs(budget: Budget, run_bytes: float) -> float:
    """What the calls add to each byte that is moved in runs of this length."""
    return budget.run_bytes / 8 / run_bytes if budget.run_bytes else 0


def cheapest[Way](costs: Mapping[Way, float]) -> Way:
    """Of equals, the first."""
    return min(costs, key=costs.__getitem__)


def repays_scratch(budget: Budget, run_bytes: float) -> bool:
    """Whether a copy in a better order is cheaper than runs of this length."""
    return cheapest({False: of_runs(budget, run_bytes), True: THROUGH_SCRATCH})
