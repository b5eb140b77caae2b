"""Whole jobs of five kinds of user, each beside the tools that they would pick. The seed draws the sizes."""

import random
import re
from importlib import import_module

from benchmarks.harness import Job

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
