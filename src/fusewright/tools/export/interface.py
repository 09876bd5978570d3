"""What a C caller sees of a program."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fusewright.errors import Error
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.shapes import Shape


class Status(enum.IntEnum):
    """What a call returns if it does nothing."""

    NULL_POINTER = 1
    WRONG_PROCESSOR = 2


class Array(NamedTuple):
    name: str  # the program's own, and then the way to it through any tuples
    shape: Shape


@dataclass(frozen=True)
class Interface:
    name: str  # a C identifier
    program_name: str
    args: list[Array]
    results: list[Array]
    scratch_bytes: int

    @staticmethod
    def of(module: Module, name: str, scratch_bytes: int) -> Interface:
        entry = module.entry
        args = [array for parameter in entry.parameters for array in _arrays(parameter.name, parameter.shape)]
        return Interface(name, module.name, args, list(_arrays(entry.root.name, entry.root.shape)), scratch_bytes)

    @property
    def function(self) -> str:
        return f"{self.name}_run"


def name_of(output: Path) -> str:
    if output.suffix not in (".so", ".o"):
        raise Error(f"the output must be NAME.so, for a shared library, or NAME.o, for an object file, not '{output}'")
    usable = re.sub(r"^(?=\d)", "model_", re.sub(r"[^A-Za-z0-9_]", "_", output.stem))
    if usable != output.stem:
        raise Error(
            f"the output's stem, {output.stem!r}, names the C function, so it must be a C identifier;"
            f" try '{usable}{output.suffix}'"
        )
    return usable


def _arrays(name: str, shape: Shape) -> Iterator[Array]:
    if not shape.is_tuple:
        yield Array(name, shape.logical())
    for index, element in enumerate(shape.elements):
        yield from _arrays(f"{name}[{index}]", element)
