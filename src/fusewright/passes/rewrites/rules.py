"""The table of rules. A rule returns a simpler value for an instruction, or None, and never undoes another."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Collection, Sequence

from fusewright.passes.rewrites.graph import Rule, Rules

# fmt: off
_MODULES = (
    "empty", "accuracy", "combiners", "reindexing", "algebra", "dilations", "factors", "contractions", "packing",
    "sliding", "windows", "scatters", "sparse", "selection", "layouts", "collectives", "scans", "triangles", "fourier",
    "random_bits", "batch_norms",
)
# fmt: on
_TABLE: list[tuple[str, Rule]] = []
_OPTIONAL: dict[Rule, str] = {}
_SKIP_FLUSH: list[str] = []


def rule(*opcodes: str, optional: bool = False, skips_flush: bool = False) -> Callable[[Rule], Rule]:
    """An `optional` rule only saves time or memory: the passes that follow can do without it.

    One that `skips_flush` removes arithmetic that under `ftz` would turn a subnormal into zero.
    """

    def register(function: Rule) -> Rule:
        _TABLE.extend((opcode, function) for opcode in opcodes)
        if optional:
            _OPTIONAL[function] = function.__name__.replace("_", "-")
        if skips_flush:
            _SKIP_FLUSH.append(_OPTIONAL[function])
        return function

    return register


def optional_rules() -> list[str]:
    _all_rules()
    return list(_OPTIONAL.values())


def rules_that_skip_flush() -> list[str]:
    _all_rules()
    return _SKIP_FLUSH


def rules_without(names: Collection[str]) -> dict[str, Sequence[Rule]]:
    """All but the optional rules that are named. "simplify" names every one."""
    rules = _all_rules()
    dropped = {function for function, name in _OPTIONAL.items() if name in names or "simplify" in names}
    if not dropped:
        return dict(rules)
    return {opcode: [function for function in row if function not in dropped] for opcode, row in rules.items()}


@functools.cache
def _all_rules() -> Rules:
    """For each opcode, the rules to try, in the order of the modules and then of their definitions."""
    order = {importlib.import_module(f"{__package__}.{name}").__name__: n for n, name in enumerate(_MODULES)}
    rules: dict[str, list[Rule]] = {}
    for opcode, function in sorted(_TABLE, key=lambda row: order[row[1].__module__]):
        rules.setdefault(opcode, []).append(function)
    return rules
