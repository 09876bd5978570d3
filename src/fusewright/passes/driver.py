"""Runs the list of passes. It alone times them, leaves them out, and says which one is at fault."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from fusewright.errors import Error, InternalError, suggestion
from fusewright.passes.pipeline import PASSES, Compilation, Pass
from fusewright.passes.rewrites.rules import optional_rules

EVERYTHING = "all"

Watch = Callable[[Pass, Compilation, float], None]  # is told of each pass that has run, and of its seconds


def run_passes(compilation: Compilation, watch: Watch | None = None) -> None:
    compilation.without = _left_out(compilation.options.without)
    for row in passes_of(compilation):
        if row.name in compilation.without:
            continue
        start = time.perf_counter()
        try:
            row.run(compilation)
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise InternalError(row.name, f"{type(error).__name__}: {error}") from error
        if watch:
            watch(row, compilation, time.perf_counter() - start)


def passes_of(compilation: Compilation) -> list[Pass]:
    return [row for row in PASSES if isinstance(compilation.target, row.targets)]


def optional_names() -> list[str]:
    """The passes and choices that can be left out."""
    return [*(row.name for row in PASSES if not row.required), *(name for row in PASSES for name in row.choices)]


def _left_out(names: Collection[str]) -> frozenset[str]:
    if not names:
        return frozenset()
    optional = optional_names()
    known = [EVERYTHING, *optional, *optional_rules()]
    for name in names:
        if any(row.name == name and row.required for row in PASSES):
            raise Error(f"the pass '{name}' cannot be left out, since no program runs without it")
        if name not in known:
            hint = suggestion(name, known) or "; `fusewright passes` lists them"
            raise Error(f"there is no optional pass '{name}'{hint}")
    return frozenset(optional if EVERYTHING in names else names)
