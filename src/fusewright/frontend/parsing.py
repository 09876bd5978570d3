"""From a program's text, in any language that we read, to a module."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fusewright.errors import Error, Source
from fusewright.frontend.sharding.resolving import Resolve, for_each_rank
from fusewright.frontend.source import read_source
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.scanner import GAP, NAME, Token

if TYPE_CHECKING:
    from fusewright.frontend.stablehlo.program import Template

# What MLIR's text can start with and HLO's cannot. HLO may have a computation that is named `module`.
_MLIR = Token(
    rf"""(?:[#!"]|(?:func\.func|sdy\.mesh)\s[^=]|(?:builtin\.)?module\b{GAP}"""
    rf"""(?:@|attributes\b|\{{(?!{GAP}(?:ROOT\b|%?{NAME}{GAP}=)))|%[\w:]+\s*=\s*"?(?:stablehlo|chlo)\.)"""
)


def parse(source: str | Path | bytes) -> Module:
    """Read and verify a program, from its text or from a file."""
    return parse_named(source, None)


def parse_named(source: str | Path | bytes, name: str | None, resolve: Resolve = for_each_rank) -> Module:
    """Like `parse`, with the name that messages give the source."""
    text = read_source(source, name)
    if template := template_of(text):
        return template.module(resolve)
    from fusewright.frontend.hlo.parser import parse_module  # a program pays only for importing its own language

    with _as_copied(text):
        return parse_module(text, resolve)


def template_of(source: Source) -> Template | None:
    """A program in StableHLO, parsed but not yet translated."""
    if not _MLIR.match(source.text):
        return None
    from fusewright.frontend.stablehlo.reading import read_template

    with _as_copied(source):
        return read_template(source)


@contextmanager
def _as_copied(source: Source) -> Iterator[None]:
    try:
        yield
    except Error as error:
        from fusewright.frontend.wrappings import find_wrapping

        raise find_wrapping(source) or Error(error.cause, error.place) from None
