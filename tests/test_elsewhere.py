"""The property tests of the operations, run again in compiled loops, on a GPU, and on Dask."""

import pytest
import test_expressions
import test_groups
import test_large_blocks
import test_programs
import test_search
import test_sort
import test_sparse
from support import sampled

PROPERTIES = [
    test
    for module in (test_sort, test_search, test_expressions, test_sparse, test_large_blocks, test_programs, test_groups)
    for test in vars(module).values()
    if any(mark.name == "seeds" for mark in getattr(test, "pytestmark", ()))
    and test.__code__.co_varnames[: test.__code__.co_argcount] == ("cli", "rng")
    and test is not test_expressions.test_random_text_gives_a_result_or_a_clean_error
]
each_property = pytest.mark.parametrize("check", PROPERTIES, ids=lambda test: test.__name__)


@each_property
@pytest.mark.gpu
@pytest.mark.seeds(40)
def test_on_a_gpu(cli, rng, monkeypatch, check):
    monkeypatch.setenv("TENSORCLI_DEVICE", "cuda")
    cli("eval", "1 + 1")  # some properties accept an error, and must not pass for want of a GPU
    check(cli, rng)


@each_property
@pytest.mark.seeds(20)
def test_in_compiled_loops(cli, rng, compiling, check):
    with compiling():
        check(cli, rng)


@pytest.mark.parametrize("check", sampled(PROPERTIES), ids=lambda test: test.__name__)
@pytest.mark.seeds(3)
def test_on_a_cluster(cli, rng, monkeypatch, cluster, check):
    monkeypatch.setenv("TENSORCLI_SCHEDULER", cluster.scheduler_address)
    check(cli, rng)
