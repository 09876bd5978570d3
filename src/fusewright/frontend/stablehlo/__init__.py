"""Reads StableHLO's text, with CHLO and Shardy's marks, into an `hlo` module."""

from __future__ import annotations

from fusewright.errors import Source
from fusewright.frontend.sharding.resolving import Resolve
from fusewright.frontend.stablehlo.forms import read_short_form
from fusewright.frontend.stablehlo.ops import RULES
from fusewright.frontend.stablehlo.parser import Parser
from fusewright.frontend.stablehlo.program import translate_program
from fusewright.ir.graph.modules import Module


def parse_module(source: Source, resolve: Resolve) -> Module:
    parser = Parser(source, RULES, read_short_form)
    return translate_program(parser.file(), parser.locations, source, resolve)
