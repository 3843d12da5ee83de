"""What the benchmarks share. A long one keeps each measured cell in a file, so that it can stop and go on."""

import json
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from threadpoolctl import threadpool_limits

RESULTS = Path(__file__).parent / "results"


def scorer(path):
    """A scoring script from outside the repository, as a module."""
    if not Path(path).exists():
        sys.exit(f"skipped: this needs the scorer {path}")
    return SimpleNamespace(**runpy.run_path(str(path)))


def on_one_core():
    """So that a library's threads neither help nor hinder it. Call it before the work, and before JAX is loaded."""
    import torch

    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    threadpool_limits(1)


def stored(name):
    """The cells of results/NAME.jsonl. Delete a line to have its cell measured again."""
    path = RESULTS / f"{name}.jsonl"
    return pd.DataFrame(map(json.loads, path.read_text().splitlines() if path.exists() else []))


def measure_missing(name, cells, measure):
    """
    :param cells: Mappings that say which cell each is
    :param measure: Takes a cell's values as keywords, and gives its figures
    """
    for cell in cells:
        done = stored(name)
        if len(done) and (done[list(cell)] == pd.Series(cell)).all(axis=1).any():
            continue
        figures = {key: round(float(value), 4) for key, value in measure(**cell).items()}
        line = json.dumps(cell | figures)
        with (RESULTS / f"{name}.jsonl").open("a") as file:
            file.write(line + "\n")
        print(line, file=sys.stderr, flush=True)


def markdown(table):
    """A DataFrame of text as a table of the docs. Its index is the first column."""
    lines = [[table.index.name or "", *table.columns], ["---"] * (table.shape[1] + 1), *table.reset_index().to_numpy()]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)
