"""From a module that JAX has lowered to an executable."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jaxlib.mlir import ir

from fusewright.api import jax_handlers
from fusewright.api.client import Client
from fusewright.api.executable import Executable
from fusewright.api.journal import current_journal
from fusewright.errors import Error
from fusewright.frontend.stablehlo.types import ELEMENT_TYPES
from fusewright.ir.graph.dtypes import TOKEN
from fusewright.ir.graph.shapes import Shape
from fusewright.jax import lapack
from fusewright.runtime.custom_calls import Callback, bound_callbacks

jax_handlers.note_from_now_on()
lapack.spare_import()


def compile_module(
    module: Any,
    callbacks: Sequence[Callback] = (),
    target: str = "cpu",
    *,
    locations: bool = True,
    fixed: tuple[int, ...] = (),
    **options: Any,
) -> tuple[Executable, str]:
    """`module` is an MLIR module of StableHLO, and `callbacks` the host callbacks that its lowering gathered.

    Returns the text that was compiled too. With `locations`, `explain` knows the Python lines, but the cache misses
    whenever one of them has moved. A journal of the script always wants them.
    """
    text = module.operation.get_asm(enable_debug_info=locations or current_journal() is not None, assume_verified=True)
    try:
        with bound_callbacks(list(map(_keeping_x64, callbacks))):
            return Client.default(target)._compile(text, options, fixed), text
    except Error as error:
        if error.place and (origin := _python_line(module, text, error.place.line)):
            raise type(error)(f"{error.cause} (from {origin})", error.place) from error.__cause__
        raise


def _keeping_x64(callback: Callback) -> Callback:
    """`with jax.enable_x64()` holds for one thread, and on any other JAX would narrow the callback's arrays."""

    def call(*args: Any) -> Any:
        with jax.enable_x64(True):
            return callback(*args)

    return call if jax.config.jax_enable_x64 else callback  # type: ignore[attr-defined]


def main_function(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def marks_of(function: Any, side: str) -> Any:
    """The attributes of each parameter, for "arg_attrs", or of each result, for "res_attrs"."""
    if side in function.attributes:
        return function.attributes[side]
    signature = function.attributes["function_type"].value
    return [{}] * len(signature.inputs if side == "arg_attrs" else signature.results)


def donors(module: Any) -> list[int]:
    """The donated parameters that have a use, since JAX does not delete the others.

    It names the result that takes one's place, or else leaves the compiler to look for one of that size.
    """
    main = main_function(module)
    signature = main.attributes["function_type"].value
    sizes = functools.cache(lambda: {shape_of(kind).byte_size for kind in signature.results})
    return [
        n
        for n, (kind, marks) in enumerate(zip(signature.inputs, marks_of(main, "arg_attrs")))
        if "tf.aliasing_output" in marks or ("jax.buffer_donor" in marks and shape_of(kind).byte_size in sizes())
    ]


def shape_of(kind: Any) -> Shape:
    if isinstance(kind, ir.RankedTensorType) and str(kind.element_type) in ELEMENT_TYPES:
        return Shape(ELEMENT_TYPES[str(kind.element_type)], tuple(kind.shape))
    if str(kind) != "!stablehlo.token":
        raise Error(f"a program for JAX takes and returns tokens and arrays of the types that we have, not {kind}")
    return Shape(TOKEN)


def _python_line(module: Any, text: str, number: int) -> str | None:
    """Where the op on a line of the module's text came from."""
    from fusewright.frontend.stablehlo.locations import Locations

    lines = module.operation.get_asm(enable_debug_info=True, use_local_scope=True).rstrip().split("\n")
    numbers = [n for n, line in enumerate(text.rstrip().split("\n"), 1) if not line.startswith("#loc")]
    if len(lines) != len(numbers) or number not in numbers:
        return None
    found = Locations().metadata(lines[numbers.index(number)].partition(" loc(")[2])
    return f"{found['source_file']}:{found['source_line']}" if "source_file" in found else None
