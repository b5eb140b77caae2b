"""Whole jobs of five kinds of user, each beside the tools that they would pick. The seed draws the sizes."""

import random
import re
import shlex
from argparse import Namespace
from copy import replace
from importlib import import_module
from itertools import pairwise, takewhile
from pathlib import Path

from benchmarks.harness import FROM_PIPE, Job, python

FIELDS = ("models", "embeddings", "cells", "imaging", "climate")


def fields(options, stack):
    for field in FIELDS:
        module, draws = import_module(f"{__name__}.{field}"), random.Random(f"{field} {options.seed}")
        inputs = module.inputs(options.scale * draws.uniform(0.7, 1.1), draws)
        for name, command, peers, tolerance, *answer in module.jobs():
            words = re.split("[ =:']", command)
            used = {file: script for file, script in inputs.items() if any(map(_matcher(file), words))}
            yield Job(f"{field}: {name}", f"tensorcli {command}", peers, used, tolerance, *answer)


def _matcher(file):
    return lambda word: re.fullmatch(re.escape(word).replace(r"\*", ".*"), file) and "." in word


def library(options, stack):
    """Those that are one program with one result, as a script on `import tensorcli`."""
    for job in fields(options, stack):
        _, command, program, *words = shlex.split(job.command)
        if command == "eval" and words.count("-o") == 1 and "--all" not in program and "*" not in words[0]:
            flags = dict(pairwise(words))
            inputs = {_input_name(word): word.rpartition("=")[2] for word in takewhile(lambda it: it[0] != "-", words)}
            call = f"tc.evaluate({program!r}, **{inputs}), {flags['-o']!r}, dtype={flags.get('--dtype')!r}"
            yield replace(job, command=python(f"import tensorcli as tc; tc.save({call})"))


def _input_name(word):
    return word.partition("=")[0] if "=" in word else Path(word).stem


def pipes(options, stack):
    """Those on a large `.npy`, which every contender now gets from a pipe."""
    for job in fields(options, stack):
        for file in {"x.npy", "tokens.npy"} & {*job.inputs}:
            peers = {
                label: f"cat {file} | " + python(_piped(shlex.split(line)[-1], file))
                for label, line in job.peers.items()
                if label in ("NumPy", "SciPy", "FAISS")
            }
            yield replace(job, command=f"cat {file} | {job.command.replace(f' {file}', ' x=-')}", peers=peers)


def _piped(script, file):
    return f"import numpy as np\n{FROM_PIPE}\n" + script.replace(f"load('{file}')", "x")


def growth(options, stack):
    """Each on a tenth of its input, and then on all of it. For the check of the answer, one peer will do."""
    tenths = fields(Namespace(seed=options.seed, scale=options.scale / 10), stack)
    for tenth, job in zip(tenths, fields(options, stack), strict=True):
        peers = dict([*job.peers.items()][:1])
        yield replace(tenth, name=f"{job.name}, a tenth", peers=peers)
        yield replace(job, tenth=f"{job.name}, a tenth", peers=peers)
