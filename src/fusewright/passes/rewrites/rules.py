"""The table of rules. A rule returns a simpler value for an instruction, or None, and never undoes another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from fusewright.deferring import import_late
from fusewright.passes.rewrites.graph import Rule

_ANY = "*"
# The modules, in the order in which their rules are tried. Each is imported when a program first has one of its ops.
_MODULES = {
    "empty": "reduce reduce-window dot convolution gather sort topk pad concatenate dynamic-update-slice scatter"
    " select-and-scatter",
    "accuracy": _ANY,
    "combiners": "map reduce reduce-window scatter sort",
    "reindexing": _ANY,
    "algebra": _ANY,
    "powers": "power",
    "broadcasts": "dot reduce",
    "dilations": "convolution",
    "factors": "dot convolution",
    "contractions": "dot convolution transpose reduce reduce-window",
    "widths": "reduce",
    "small_integers": "compare convert",
    "packing": "dot convolution",
    "sliding": "reduce-window",
    "windows": "reduce-window select-and-scatter",
    "scatters": "scatter map",
    "sparse": _ANY,
    "selection": "sort topk",
    "layouts": "bitcast-convert custom-call",
    "collectives": "replica-id partition-id all-gather all-to-all reduce-scatter collective-permute"
    " collective-broadcast all-reduce",
    "scans": "scan",
    "ragged": "ragged-dot",
    "triangles": "cholesky triangular-solve",
    "tall_svd": "custom-call",
    "tridiagonals": "custom-call",
    "fourier": "fft",
    "random_bits": "rng-bit-generator stochastic-convert",
    "batch_norms": "batch-norm-inference batch-norm-training batch-norm-grad",
}


class _Row(NamedTuple):
    function: Rule
    opcodes: Collection[str]
    optional: bool
    skips_flush: bool


_ROWS: dict[str, dict[str, _Row]] = {module: {} for module in _MODULES}  # by the names under which rules are left out


def rule(*opcodes: str, optional: bool = False, skips_flush: bool = False) -> Callable[[Rule], Rule]:
    """An `optional` rule only saves time or memory: the passes that follow can do without it.

    One that `skips_flush` removes arithmetic that under `ftz` would turn a subnormal into zero.
    """

    def register(function: Rule) -> Rule:
        module = function.__module__.removeprefix(f"{__package__}.")
        assert all(_may_rewrite(module, opcode) for opcode in opcodes), f"list {opcodes} for '{module}' in {__name__}"
        _ROWS[module][function.__name__.replace("_", "-")] = _Row(function, opcodes, optional, skips_flush)
        return function

    return register


def optional_rules() -> list[str]:
    return [name for name, row in _rows(_MODULES) if row.optional]


def rules_that_skip_flush() -> list[str]:
    return [name for name, row in _rows(_MODULES) if row.skips_flush]


class RulesWithout(dict[str, Sequence[Rule]]):
    """For each opcode, the rules to try, but for the optional ones that are named. "simplify" names every one."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def __missing__(self, opcode: str) -> Sequence[Rule]:
        names = self._names
        rules = self[opcode] = [
            row.function
            for name, row in _rows_for(opcode)
            if not (row.optional and (name in names or "simplify" in names))
        ]
        return rules


@functools.cache
def _rows_for(opcode: str) -> list[tuple[str, _Row]]:
    modules = [module for module in _MODULES if _may_rewrite(module, opcode)]
    return [(name, row) for name, row in _rows(modules) if opcode in row.opcodes]


def _rows(modules: Collection[str]) -> list[tuple[str, _Row]]:
    for module in modules:
        import_late(f"{__package__}.{module}")
    return [row for module in modules for row in _ROWS[module].items()]


def _may_rewrite(module: str, opcode: str) -> bool:
    return _MODULES[module] == _ANY or opcode in _MODULES[module].split()
