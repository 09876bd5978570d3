"""From a program's text, in any language that we read, to a module."""

from __future__ import annotations

from pathlib import Path

from fusewright.frontend.hlo.parser import parse_module
from fusewright.frontend.sharding.resolving import Resolve, for_each_rank
from fusewright.frontend.source import read_source
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.scanner import GAP, NAME, token

# What MLIR's text can start with and HLO's cannot. HLO may have a computation that is named `module`.
_MLIR = token(
    rf"""(?:[#!"]|(?:func\.func|sdy\.mesh)\s[^=]|(?:builtin\.)?module\b{GAP}"""
    rf"""(?:@|attributes\b|\{{(?!{GAP}(?:ROOT\b|%?{NAME}{GAP}=)))|%[\w:]+\s*=\s*"?(?:stablehlo|chlo)\.)"""
)


def parse(source: str | Path) -> Module:
    """Read and verify a program, from its text or from a file."""
    return parse_named(source, None)


def parse_named(source: str | Path | bytes, name: str | None, resolve: Resolve = for_each_rank) -> Module:
    """Like `parse`, with the name that messages give the source."""
    text = read_source(source, name)
    if _MLIR.match(text.text):
        from fusewright.frontend import stablehlo  # a program in HLO should not pay for importing this

        return stablehlo.parse_module(text, resolve)
    return parse_module(text, resolve)
