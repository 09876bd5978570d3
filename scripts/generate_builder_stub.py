"""Write the stub through which editors and type checkers see the builder's methods. Run it after adding an op."""

from __future__ import annotations

import inspect
from pathlib import Path

from fusewright.frontend import builder

STUB = Path(builder.__file__).with_suffix(".pyi")
WIDTH = 120
HEAD = """# Written by scripts/generate_builder_stub.py, from the op table.
# fmt: off

from collections.abc import Sequence

from fusewright.frontend.builder.attributes import Axes, ResultShape, Rows, Window
from fusewright.frontend.builder.core import Core, Function
from fusewright.frontend.builder.values import Operand, Value
from fusewright.ir.graph.shapes import Shape

__all__ = ["Builder", "Value"]

class Builder(Core):
"""


def stub() -> str:
    methods = [method for method in vars(builder.Builder).values() if inspect.isfunction(method)]
    return HEAD + "".join(_definition(method.__name__, inspect.signature(method)) for method in methods)


def _definition(name: str, signature: inspect.Signature) -> str:
    parts = []
    previous = None
    for parameter in signature.parameters.values():
        kind = parameter.kind
        if previous is kind.POSITIONAL_ONLY and kind is not previous:
            parts.append("/")
        if kind is kind.KEYWORD_ONLY and previous not in (kind, kind.VAR_POSITIONAL):
            parts.append("*")
        part = "*" * (kind is kind.VAR_POSITIONAL) + parameter.name
        part += "" if parameter.annotation is parameter.empty else f": {parameter.annotation}"
        parts.append(part + ("" if parameter.default is parameter.empty else f" = {parameter.default!r}"))
        previous = kind
    line = f"    def {name}({', '.join(parts)}) -> Value: ...\n"
    if len(line) <= WIDTH:
        return line
    return f"    def {name}(\n" + "".join(f"        {part},\n" for part in parts) + "    ) -> Value: ...\n"


if __name__ == "__main__":
    STUB.write_text(stub())
