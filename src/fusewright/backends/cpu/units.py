"""Cuts a large module into units whose machine code can be generated side by side."""

from __future__ import annotations

import re

_UNIT_LINES = 500
_MOST_UNITS = 16
_FUNCTION = re.compile(r"^define (?:internal )?([^@\n]*(@[\w.]+)\(.*\))(.*) \{\n(?:.*\n)*?\}$", re.MULTILINE)
_SYMBOL = re.compile(r"@[\w.]+")


def split(text: str) -> list[str]:
    """The units, largest first. They depend on the text alone, and so not on the machine that compiles it."""
    count = min(_MOST_UNITS, text.count("\n") // _UNIT_LINES)
    if count < 2:
        return [text]
    functions = list(_FUNCTION.finditer(text))
    declarations = {found[2]: f"declare {found[1]}{found[3]}" for found in functions}
    units: list[dict[str, str]] = [{} for _ in range(count)]
    for found in sorted(functions, key=lambda found: -len(found[0])):
        min(units, key=lambda unit: sum(map(len, unit.values())))[found[2]] = found[0].replace(" internal ", " ", 1)
    common = _FUNCTION.sub("", text)
    texts = []
    for unit in filter(None, units):
        code = "\n".join(unit.values())
        used = (name for name in dict.fromkeys(_SYMBOL.findall(code)) if name in declarations and name not in unit)
        texts.append("\n".join([code, *(declarations[name] for name in used), common]))
    return sorted(texts, key=len, reverse=True)
