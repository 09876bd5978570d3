"""The program that `compile` was given. Text is parsed only if the cache has no code for it."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from fusewright.errors import Source
from fusewright.hlo.graph import Computation, Module
from fusewright.hlo.source import read_source


class Given:
    def __init__(self, program: str | Path | Module) -> None:
        self._program = program if isinstance(program, Module) else read_source(program)
        self._module = program if isinstance(program, Module) else None

    @property
    def module(self) -> Module:
        if self._module is None:
            from fusewright.parsing import parse_named

            assert isinstance(self._program, Source)
            self._module = parse_named(self._program.text, self._program.name)
        return self._module

    @property
    def source(self) -> Source | None:
        if isinstance(self._program, Source):
            return self._program
        place = self._program.entry.root.place
        return place.source if place else None

    def digest(self) -> str:
        if isinstance(self._program, Source):
            return "text " + hashlib.sha256(self._program.text.encode(errors="surrogatepass")).hexdigest()
        return "module " + _digest(self._program)


def _digest(module: Module) -> str:
    """Not that of its text, which is slow to write for large constants, and drops the payload of a NaN."""
    numbers: dict[object, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Computation):
            return numbers[value]
        if isinstance(value, np.ndarray):
            return value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, dict):
            return {key: plain(part) for key, part in value.items()}
        return [plain(part) for part in value] if isinstance(value, tuple | list) else value

    digest = hashlib.sha256(ascii(module.name).encode())
    for computation in module.computations():
        for each in computation.instructions:
            numbers[each] = len(numbers)
            operands = [numbers[operand] for operand in each.operands]
            attrs = plain(dict(each.attrs))
            span = each.place and each.place[1:]
            digest.update(ascii((each.name, each.opcode, each.shape, operands, attrs, span, each.metadata)).encode())
        digest.update(ascii((computation.name, numbers[computation.root])).encode())
        numbers[computation] = len(numbers)
    return digest.hexdigest()
