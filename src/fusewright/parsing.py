"""From a program's text, in any language that we read, to a module."""

from __future__ import annotations

from pathlib import Path

from fusewright.hlo.graph import Module
from fusewright.hlo.parser import parse_module
from fusewright.hlo.source import read_source


def parse(source: str | Path) -> Module:
    """Read and verify a program, from its text or from a file."""
    return parse_named(source, None)


def parse_named(source: str | Path | bytes, name: str | None) -> Module:
    """Like `parse`, with the name that messages give the source."""
    return parse_module(read_source(source, name))
