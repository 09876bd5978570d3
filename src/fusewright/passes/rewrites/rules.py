"""The table of rules. A rule returns a simpler value for an instruction, or None, and never undoes another."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable

from fusewright.passes.rewrites.graph import Rule, Rules

# fmt: off
_MODULES = (
    "empty", "accuracy", "combiners", "reindexing", "algebra", "dilations", "contractions", "windows", "scatters",
    "layouts", "collectives", "scans", "triangles", "fourier", "random_bits", "batch_norms",
)
# fmt: on
_TABLE: list[tuple[str, Rule]] = []


def rule(*opcodes: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _TABLE.extend((opcode, function) for opcode in opcodes)
        return function

    return register


@functools.cache
def all_rules() -> Rules:
    """For each opcode, the rules to try, in the order of the modules and then of their definitions."""
    order = {importlib.import_module(f"{__package__}.{name}").__name__: n for n, name in enumerate(_MODULES)}
    rules: dict[str, list[Rule]] = {}
    for opcode, function in sorted(_TABLE, key=lambda row: order[row[1].__module__]):
        rules.setdefault(opcode, []).append(function)
    return rules
