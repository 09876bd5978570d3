"""Gives the parser the ops and their short forms."""

from __future__ import annotations

from fusewright.errors import Source
from fusewright.frontend.stablehlo.forms import read_short_form
from fusewright.frontend.stablehlo.ops import RULES
from fusewright.frontend.stablehlo.parser import Parser
from fusewright.frontend.stablehlo.program import Template


def read_template(source: Source) -> Template:
    parser = Parser(source, RULES, read_short_form)
    file = parser.file()
    return Template(file, parser.locations, parser.is_symbolic)
