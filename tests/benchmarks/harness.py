"""Timing and reporting for every benchmark."""

import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import tests.conftest  # noqa: F401 (turns off cloud metadata look-ups)

#: Generated inputs are kept here between runs.
DATA = Path(os.environ.get("SCIDUCK_BENCH_DATA", Path(tempfile.gettempdir()) / "sciduck-bench"))
REPEATS = int(os.environ.get("SCIDUCK_BENCH_REPEATS", 3))


def timed(run, repeats=REPEATS):
    """The median seconds of some runs after one to warm up, and the answer."""
    answer, seconds = run(), []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), answer


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def check_frames(got, expected, rtol=1e-4):
    """The same rows, in any order. Leading columns must identify a row."""
    assert got.shape == expected.shape, (got.shape, expected.shape)
    got, expected = (frame.sort_values(list(frame.columns)) for frame in (got, expected))
    for ours, theirs in zip(got.columns, expected.columns, strict=True):
        if got[ours].dtype.kind in "fiu":
            np.testing.assert_allclose(got[ours].astype(float), expected[theirs].astype(float), rtol, atol=1e-4)
        else:
            np.testing.assert_array_equal(got[ours].to_numpy(), expected[theirs].to_numpy())


class Report:
    """A Markdown table of seconds, printed as it fills, and then the ratios asked for."""

    def __init__(self, title, columns):
        self.columns, self.rows = columns, []
        print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}", flush=True)

    def add(self, name, seconds):
        self.rows.append(seconds)
        cells = (f"{seconds[column]:.3f}" if column in seconds else "" for column in self.columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    def ratio(self, ours, peer, goal=None):
        ratios = [row[peer] / row[ours] for row in self.rows if ours in row and peer in row]
        mean = statistics.geometric_mean(ratios)
        print(f"{ours} against {peer}: {mean:.1f}x, worst {min(ratios):.1f}x" + (f" (goal {goal}x)" if goal else ""))
        return mean
