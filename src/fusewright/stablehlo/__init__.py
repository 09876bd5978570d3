"""Reads StableHLO's text, with CHLO and Shardy's marks, into an `hlo` module."""

from __future__ import annotations

from fusewright.errors import Source
from fusewright.hlo.graph import Module
from fusewright.stablehlo.ops import RULES
from fusewright.stablehlo.parser import Parser
from fusewright.stablehlo.program import translate_program


def parse_module(source: Source) -> Module:
    parser = Parser(source, RULES)
    return translate_program(parser.file(), parser.locations, source)
