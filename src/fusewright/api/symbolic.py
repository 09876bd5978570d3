"""One executable for all the sizes of a program whose parameters have symbolic ones."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from fusewright.api.executable import Executable
from fusewright.errors import Error
from fusewright.frontend.given import Given
from fusewright.frontend.stablehlo.program import Template
from fusewright.frontend.stablehlo.types import is_symbolic
from fusewright.options import Options
from fusewright.runtime.arguments import as_array

if TYPE_CHECKING:
    from fusewright.api.report.report import Report

KEPT_VERSIONS = 64


class Symbolic(Executable):
    """It compiles a version at the first call with new sizes, and keeps those that were used last."""

    def __init__(
        self, given: Given, template: Template, options: Options, build: Callable[[Given], Executable]
    ) -> None:
        self._name, self._options, self._template = template.name, options, template
        self._symbolic = [n for n, value in enumerate(template.parameters) if is_symbolic(value.shape)]
        self._last: Executable | None = None
        self._direct = self._direct_call()
        translating = threading.Lock()  # the versions share one tree of ops

        @functools.lru_cache(KEPT_VERSIONS)
        def version(*dims: Sequence[int]) -> Executable:
            with translating:
                return build(given.with_shapes(template.shapes_with(dims)))

        self._version = version

    def __call__(self, *args: Any) -> Any:
        try:
            # Native code checks the arguments' shapes anyway, so a call with the last one's looks nothing up.
            if (result := self._direct(*args)) is not NotImplemented:
                return result
        except MemoryError:
            raise Error(f"'{self._name}' ran out of memory") from None
        try:
            dims = [args[n].shape for n in self._symbolic]
        except (AttributeError, IndexError):
            dims = self._dims(args)
        version = self._version(*dims)
        self._last, self._direct = version, version._direct_call()
        return version(*args)

    def specialize(self, *args: Any) -> Executable:
        return self._version(*self._dims(args))

    def _dims(self, args: Sequence[Any]) -> list[tuple[int, ...]]:
        parameters = self._template.parameters
        if len(args) != len(parameters):
            raise Error(
                f"the program takes {len(parameters)} argument{'s' * (len(parameters) != 1)}, but got {len(args)}"
            )
        dims = []
        for n in self._symbolic:
            where = f"parameter {n} ('{parameters[n].name[1:]}')"
            array: Any = args[n] if hasattr(args[n], "shape") else as_array(args[n], where)
            if array is None:
                raise Error(f"{where} must be an array, but got a value of type {type(args[n]).__name__}")
            dims.append(tuple(array.shape))
        return dims

    def emit(self, stage: str) -> str:
        return self._last_called().emit(stage)

    def explain(self) -> Report:
        return self._last_called().explain()

    def profile(self, *args: Any) -> Report:
        return self.specialize(*args).profile(*args)

    def _last_called(self) -> Executable:
        if self._last is None:
            raise Error(f"'{self._name}' has symbolic sizes; call it first, or ask `specialize(*args)`")
        return self._last
