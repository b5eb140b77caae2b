"""python -m benchmarks [SUITE...]: make the inputs, run the jobs, check the answers and print a table."""

import argparse
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import algebra, cluster, fields, gpu, many, report, stores, suites, wide
from benchmarks.harness import Bench

SUITES = suites.SUITES | {
    "algebra": algebra.algebra,
    "dask": cluster.dask,
    "gpu": gpu.gpu,
    "fields": fields.fields,
    "growth": fields.growth,
    "library": fields.library,
    "pipes": fields.pipes,
    "many": many.many,
    "stores": stores.stores,
    "wide": wide.large,
    "medium": wide.medium,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; core by default")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the jobs whose names match")
    parser.add_argument("--seed", type=int, default=0, help="of the values, and of the jobs in wide and medium")
    parser.add_argument("--rows", type=int, default=40, help="how many jobs wide and medium draw")
    parser.add_argument("--scale", type=float, default=1, help="of the input sizes")
    parser.add_argument("--repeat", type=int, default=5, help="runs of each contender; slow ones get fewer")
    parser.add_argument("--memory", metavar="SIZE", help="tensorcli's budget, to see that its peak stays within it")
    parser.add_argument("--profile", action="store_true", help="add a column on where tensorcli's time goes")
    parser.add_argument("--folder", type=Path, help="keep the inputs here for the next run")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {unknown.pop()}")

    with ExitStack() as stack:
        keeps_inputs = bool(options.folder)
        options.folder = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorcli-")))
        bench = Bench(options.folder.absolute(), options.seed, options.repeat, options.memory, options.profile)
        print(report.machine(), flush=True)
        all_right = True
        for suite in options.suites or ["core"]:
            jobs = [job for job in SUITES[suite](options, stack) if re.search(options.only, job.name)]
            print(report.heading(suite, options.profile), flush=True)
            rows = []
            for number, job in enumerate(jobs, 1):
                rows.append(bench.run(job))
                print(report.line(rows[-1], rows), flush=True)
                if not keeps_inputs:
                    bench.discard_inputs(unless_used_by=jobs[number:])
            print(report.footer(rows), flush=True)
            all_right &= all(row.agrees for row in rows)
    return 0 if all_right else "some answers differ"


sys.exit(main())
