"""The program that `compile` was given. Text is parsed only if the cache has no code for it."""

from __future__ import annotations

import copy
import functools
import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.errors import Source
from fusewright.frontend.source import read_source
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.shapes import Shape

if TYPE_CHECKING:
    from fusewright.frontend.stablehlo.program import Template

_SYMBOLIC_SIZE = re.compile(r"\?\s*+x")


class Given:
    def __init__(
        self, program: str | Path | bytes | Module, ranks: int | None = None, fixed: tuple[int, ...] = ()
    ) -> None:
        """With no ranks, this process is all the devices of the program's mesh. `fixed` is the module's."""
        self._program = program if isinstance(program, Module) else read_source(program)
        self._ranks, self._fixed = ranks, fixed
        self._module: Module | None = None
        self._shapes: tuple[Shape, ...] | None = None

    @functools.cached_property
    def template(self) -> Template | None:
        """What the text declares, if any of its sizes may be symbolic."""
        if not isinstance(self._program, Source) or not _SYMBOLIC_SIZE.search(self._program.text):
            return None
        from fusewright.frontend.parsing import template_of

        return template_of(self._program)

    def with_shapes(self, shapes: tuple[Shape, ...]) -> Given:
        """The version of a template whose parameters have those shapes."""
        version = copy.copy(self)
        version._shapes = shapes
        return version

    @property
    def module(self) -> Module:
        if self._module is None:
            from fusewright.ir.graph.devices import on_ranks

            module = self._program
            if isinstance(module, Source):
                from fusewright.frontend.parsing import parse_named
                from fusewright.frontend.sharding.resolving import for_each_rank, for_one_process

                resolve = for_each_rank if self._ranks else for_one_process
                template = self.template
                module = (
                    template.module(resolve, self._shapes)
                    if template
                    else parse_named(module.text, module.name, resolve)
                )
            module = on_ranks(module, self._ranks or 1)
            self._module = Module(module.name, module.entry, module.devices, self._fixed)
        return self._module

    def forget_module(self) -> None:
        """It takes many times the memory of its text, and every full collection of Python's would walk it."""
        self._module = None

    @property
    def source(self) -> Source | None:
        if isinstance(self._program, Source):
            return self._program
        place = self._program.entry.root.place
        return place.source if place else None

    def digest(self) -> str:
        if isinstance(self._program, Source):
            text = self._program.text.encode(errors="surrogatepass")
            return f"text {hashlib.sha256(text).hexdigest()} {self._shapes} {self._fixed} on {self._ranks}"
        return f"module {_digest(self._program, labelled=True)} on {self._ranks}"

    def meaning(self) -> str:
        """A digest that names, source lines and spelling do not change."""
        return _digest(self.module, labelled=False)


def _digest(module: Module, labelled: bool) -> str:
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

    digest = hashlib.sha256(ascii((labelled and module.name, module.devices and module.devices[:2])).encode())
    for computation in module.computations():
        for each in computation.instructions:
            numbers[each] = len(numbers)
            operands = [numbers[operand] for operand in each.operands]
            attrs = plain(dict(each.attrs))
            labels = labelled and (each.name, each.place and each.place[1:], each.metadata)
            digest.update(ascii((each.opcode, each.shape, operands, attrs, labels)).encode())
        digest.update(ascii((labelled and computation.name, numbers[computation.root])).encode())
        numbers[computation] = len(numbers)
    return digest.hexdigest()
