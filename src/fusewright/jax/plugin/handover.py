"""Has jaxlib make its own executable around a program that we have compiled already."""

from __future__ import annotations

import functools
from typing import Any

import jax
from jax._src import compiler
from jaxlib.mlir import ir

from fusewright.ir.graph.shapes import Shape
from fusewright.jax.modules import main_function
from fusewright.jax.plugin.interfaces import SIGNATURE, Interface
from fusewright.jax.plugin.programs import Program
from fusewright.jax.protobuf import message, packed, sized

OPTION = "fusewright_program"

_KNOWS_HEADER = jax.__version_info__ < (0, 13)
_HEADER_VERSION = 3
# In the order of IFRT's `DTypeProto.Kind`, which starts at 1.
_KIND_NAMES = """
    pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 - - c64 bf16 token c128 f8e5m2 f8e4m3fn s4 u4 f8e4m3b11fnuz
    f8e5m2fnuz f8e4m3fnuz s2 u2 f8e4m3 f8e3m4 f4e2m1fn f8e8m0fnu - - f6e2m3fn f6e3m2fn f8e5m3fnu
"""
_KINDS = {name: number for number, name in enumerate(_KIND_NAMES.split(), 1)}
_OFFERED: dict[bytes, Program] = {}  # under keys that jaxlib passes on, since it may call us on another thread


def hand_over(program: Program, backend: Any, module: Any, devices: Any, options: Any) -> Any:
    """Loading a serialized executable spares jaxlib a millisecond of passes over a module."""
    key = f"{OPTION} {id(program)}"
    try:
        _OFFERED[key.encode()] = program
        if program.interface.is_plain and _KNOWS_HEADER:
            return backend.deserialize_executable(_header(program) + key.encode(), devices, None)
        options.env_option_overrides = [(OPTION, key)]
        return compiler.backend_compile_and_load(backend, _outline(module), devices, options, [])
    finally:
        _OFFERED.pop(key.encode(), None)


def offered(key: bytes) -> Program | None:
    return _OFFERED.get(key)


def _header(program: Program) -> bytes:
    """What jaxlib reads of the `SerializedXlaExecutableMetadata` that it puts before a plug-in's own bytes."""
    return sized(_described(program.interface) + message((7, bytes(program.name))))


@functools.lru_cache
def _described(interface: Interface) -> bytes:
    results = [
        (5, message((1, _dims(shape)), (2, _type(shape)), (4, memory), (6, _dims(shape))))
        for shape, memory in zip(interface.results, interface.memories)
    ]
    parameters = [(6, message((4, _dims(shape)), (5, _type(shape)))) for shape in interface.parameters]
    return message((1, _HEADER_VERSION), (2, "pjrt_ifrt"), *results, *parameters, (9, b""))


def _dims(shape: Shape) -> bytes:
    return message((1, packed(shape.dims))) if shape.rank else b""


def _type(shape: Shape) -> bytes:
    return message((1, _KINDS[shape.dtype.name]))


def _outline(module: Any) -> Any:
    """A module that only declares the main function, since jaxlib would copy, convert and serialize any body."""
    main = main_function(module)
    with module.context, ir.Location.unknown():
        declared = {name: main.attributes[name] for name in ("sym_name", *SIGNATURE) if name in main.attributes}
        made = ir.Module.create()
        for name in module.operation.attributes:
            made.operation.attributes[name] = module.operation.attributes[name]
        with ir.InsertionPoint(made.body):
            for op in module.body.operations:
                if op.operation.name == "sdy.mesh":
                    op.clone()
            declared["sym_visibility"] = ir.StringAttr.get("private")  # as a function with no body must be
            ir.Operation.create("func.func", attributes=declared, regions=1)
    return made
