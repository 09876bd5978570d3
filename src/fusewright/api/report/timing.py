"""Measures a program's steps, and what its device can do at best."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from fusewright.api.report.records import Limits, Profile, Step, Timing
from fusewright.api.report.report import Report
from fusewright.api.report.work import does_work
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.program.steps import walk
from fusewright.passes.pipeline import Compilation

Run = Callable[[], list[tuple[float, int]]]  # runs the program once, as `Device.load_timed` says

_SECONDS = 0.5
_MOST_RUNS = 200


def measure(compilation: Compilation, run: Run) -> list[list[tuple[float, int]]]:
    """For each run, the seconds and calls of each step that does work. A program with effects runs just once."""
    repeats = not any(map(has_effects, compilation.normalized.entry.instructions))
    works = list(map(does_work, walk(compilation.program.steps)))
    if repeats:
        run()  # the first run touches new pages, and starts threads
    deadline = time.perf_counter() + _SECONDS
    runs = [run()]
    while repeats and len(runs) < _MOST_RUNS and time.perf_counter() < deadline:
        runs.append(run())
    return [[measured for measured, counts in zip(each, works, strict=True) if counts] for each in runs]


def with_times(report: Report, runs: list[list[tuple[float, int]]], limits: Limits | None) -> Report:
    medians = [statistics.median_low(samples) for samples in zip(*runs)]
    total = sum(seconds for seconds, _ in medians)
    timed = (
        replace(step, timing=Timing(seconds, calls, total and seconds / total, *_shares(step, seconds, calls, limits)))
        for step, (seconds, calls) in zip(report.steps, medians, strict=True)
    )
    return replace(report, steps=tuple(timed), profile=Profile(total, len(runs), limits))


def _shares(step: Step, seconds: float, calls: int, limits: Limits | None) -> tuple[float | None, float | None]:
    if not limits or not seconds or not step.is_exact:
        return None, None
    rate = calls / seconds
    return step.bytes_moved * rate / limits.bytes_per_second, step.flops * rate / limits.flops_per_second
