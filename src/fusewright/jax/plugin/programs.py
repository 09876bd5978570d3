"""A compiled module, with all that PJRT may ask about it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_int, c_int64, c_size_t
from typing import TYPE_CHECKING, Any

from jax._src.interpreters import mlir
from jaxlib.mlir import ir

from fusewright.api.executable import Executable
from fusewright.errors import Error
from fusewright.frontend.stablehlo.types import ELEMENT_TYPES
from fusewright.ir.graph.dtypes import TOKEN
from fusewright.ir.graph.shapes import Shape
from fusewright.jax.modules import compile_module, donors, main_function
from fusewright.jax.plugin.records import (
    MEMORIES,
    TYPE_NUMBERS,
    Buffer,
    Loaded,
    NamedValue,
    Ragged,
    Span,
    named_value,
    pointer,
    span,
    text,
    texts,
)
from fusewright.runtime.arguments import TOKEN_VALUE
from fusewright.runtime.custom_calls import Callback

if TYPE_CHECKING:
    from fusewright.api.report.report import Report


class Program(Loaded):
    def __init__(self, module: Any, callbacks: Sequence[Callback] = ()) -> None:
        self._module, self._has_callbacks = module, bool(callbacks)
        main, donated = main_function(module), donors(module)
        # Without source locations, an op is found in the cache whichever line of whichever script it is on.
        self._executable = executable = compile_module(module, callbacks, locations=False, donate=donated)
        signature = main.attributes["function_type"].value
        parameters, results = list(map(_shape, signature.inputs)), list(map(_shape, signature.results))
        memories = _memory_kinds(main, "res_attrs", len(results))
        types = [TYPE_NUMBERS[shape.dtype] for shape in results]
        models = [
            Buffer(number, span(c_int64, shape.dims), ctypes.addressof(MEMORIES[kind]))
            for number, shape, kind in zip(types, results, memories)
        ]
        all_dims = pointer(c_int64, [size for shape in results for size in shape.dims])
        donated_set, attributes = set(donated), module.operation.attributes
        super().__init__(
            function=_taking_tokens(executable, parameters, results),
            name=text(attributes["sym_name"].value if "sym_name" in attributes else ""),
            is_donated=span(c_bool, [n in donated_set for n in range(len(parameters))]),
            results=span(Buffer, models),
            result_count=len(results),
            result_types=span(c_int, types),
            result_dims=Ragged(len(results), all_dims, pointer(c_size_t, [shape.rank for shape in results])),
            result_memories=texts(memories),
            parameter_memories=texts(_memory_kinds(main, "arg_attrs", len(parameters))),
        )

    @functools.cached_property
    def serialized(self) -> Span:
        """Just the module: loading it finds the code in the cache, or compiles it for that machine."""
        if self._has_callbacks:
            raise Error("a program with Python callbacks cannot be serialized")
        return text(mlir.module_to_bytecode(self._module))

    @functools.cached_property
    def report(self) -> Report:
        return self._executable.explain()

    @functools.cached_property
    def costs(self) -> Any:
        """Under XLA's names, and like XLA's they count a loop's body once."""
        steps = self.report.steps
        totals = {
            "flops": sum(step.flops for step in steps),
            "transcendentals": sum(step.transcendentals for step in steps),
            "bytes accessed": sum(step.bytes_moved for step in steps),
        }
        return (NamedValue * len(totals))(*(named_value(name, total) for name, total in totals.items()))


def _shape(kind: Any) -> Shape:
    if isinstance(kind, ir.RankedTensorType):
        return Shape(ELEMENT_TYPES[str(kind.element_type)], tuple(kind.shape))
    if str(kind) != "!stablehlo.token":
        raise Error(f"a program for JAX takes and returns arrays and tokens, not {kind}")
    return Shape(TOKEN)


def _memory_kinds(main: Any, side: str, count: int) -> list[str]:
    marked = main.attributes[side] if side in main.attributes else [{}] * count
    return [marks["mhlo.memory_kind"].value if "mhlo.memory_kind" in marks else "device" for marks in marked]


def _taking_tokens(executable: Executable, parameters: Sequence[Shape], results: Sequence[Shape]) -> Callable[..., Any]:
    """To PJRT a token is a buffer like any other."""
    if not any(shape.dtype is TOKEN for shape in (*parameters, *results)):
        return executable.__call__

    def call(*arrays: Any) -> Any:
        returned = executable(*(None if shape.dtype is TOKEN else x for x, shape in zip(arrays, parameters)))
        return tuple(TOKEN_VALUE if x is None else x for x in (returned if type(returned) is tuple else [returned]))

    return call
