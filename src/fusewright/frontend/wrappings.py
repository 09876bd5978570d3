"""What is left around a program that was copied from a page or a script, as the cause of its not parsing."""

from __future__ import annotations

import re

from fusewright.errors import Error, Place, Source

_FENCE = re.compile(r"^[ \t>]*(`{3,}|~{3,})|\A\s*(`)", re.MULTILINE)
_QUOTES = re.compile(
    r"""\A\s*(?:\w+\s*=\s*)?\(?[rRbBuUfF]{0,2}(['"])(?=(?:\s|\\n)*(?:HloModule|ENTRY|module|func\.func|#loc\d*) )"""
    r"""|^[^\n/"']*?("{3}|'{3})""",
    re.MULTILINE,
)
_ESCAPE_OUTSIDE_STRINGS = re.compile(r"""(\\[nr"])|"(?:[^"\\\n]++|\\.)*+"|//[^\n]*+(?=\s*+\S)""")


def find_wrapping(source: Source) -> Error | None:
    for pattern, cause in (
        (_FENCE, "the program is still inside a Markdown fence; keep only the lines between the two marks"),
        (_QUOTES, "the program is still inside Python's quotes; save the string itself, as `print` shows it"),
        (
            _ESCAPE_OUTSIDE_STRINGS,
            r"the text has \n written out, as a repr or JSON has; save what `print` shows",
        ),
    ):
        for found in pattern.finditer(source.text):
            if group := found.lastindex:
                return Error(cause, Place(source, found.start(group), len(found[group])))
    return None
