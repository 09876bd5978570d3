"""A compiled program, and its form in the cache: a header of JSON, the code, and the constants."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np

from fusewright.errors import Place, Source
from fusewright.ir.graph.dtypes import BY_NAME
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.shapes import Shape

_ALIGNMENT = 64
_LENGTH_BYTES = 8


class Binary(NamedTuple):
    """All that running a program takes."""

    module: Module  # only its name, its parameters and the shape of its result count
    code: bytes
    symbol: str  # where in the code a run begins
    constants: np.ndarray
    arena_bytes: int
    host_calls: list[Instruction]
    reused: dict[int, int]  # for each leaf of the result that takes a donated argument's memory, that argument's leaf


def aligned_zeros(size: int) -> np.ndarray:
    padded = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % _ALIGNMENT
    return padded[start : start + size]


def encode(binary: Binary) -> bytes:
    entry = binary.module.entry
    fields = {
        "name": binary.module.name,
        "parameters": [(parameter.name, _encode_shape(parameter.shape)) for parameter in entry.parameters],
        "result": _encode_shape(entry.root.shape),
        "code_bytes": len(binary.code),
        "symbol": binary.symbol,
        "arena_bytes": binary.arena_bytes,
        "host_calls": [_encode_call(call) for call in binary.host_calls],
        "reused": list(binary.reused.items()),
    }
    header = json.dumps(fields).encode()
    return b"".join([len(header).to_bytes(_LENGTH_BYTES), header, binary.code, binary.constants.data])


def decode(data: memoryview, source: Source | None) -> Binary:
    """`source` is the text that the program was read from, which errors in host calls point at."""
    code_start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
    fields = json.loads(bytes(data[_LENGTH_BYTES:code_start]))
    code_end = code_start + fields["code_bytes"]
    constants = aligned_zeros(len(data) - code_end)
    constants[:] = np.frombuffer(data[code_end:], np.uint8)
    parameters = [_parameter(name, _decode_shape(shape), n) for n, (name, shape) in enumerate(fields["parameters"])]
    root = Instruction("result", "call", _decode_shape(fields["result"]), tuple(parameters), {})
    return Binary(
        Module(fields["name"], Computation(fields["name"], [*parameters, root], root)),
        bytes(data[code_start:code_end]),
        fields["symbol"],
        constants,
        fields["arena_bytes"],
        [_decode_call(source, *call) for call in fields["host_calls"]],
        dict(fields["reused"]),
    )


def _parameter(name: str, shape: Shape, number: int) -> Instruction:
    return Instruction(name, "parameter", shape, (), {"number": number})


def _encode_shape(shape: Shape) -> Any:
    return [_encode_shape(element) for element in shape.elements] if shape.is_tuple else {shape.dtype.name: shape.dims}


def _decode_shape(encoded: Any) -> Shape:
    if isinstance(encoded, list):
        return Shape.tuple_of(map(_decode_shape, encoded))
    ((name, dims),) = encoded.items()
    return Shape(BY_NAME[name], dims)


def _encode_call(call: Instruction) -> Any:
    """As the text of a module with nothing else in it."""
    operands = tuple(_parameter(f"p{n}", operand.shape, n) for n, operand in enumerate(call.operands))
    alone = Instruction("call", call.opcode, call.shape, operands, call.attrs, None, call.metadata)
    return call.name, str(Module("host", Computation("host", [*operands, alone], alone))), call.place and call.place[1:]


def _decode_call(source: Source | None, name: str, text: str, span: list[int] | None) -> Instruction:
    from fusewright.frontend.hlo.parser import parse_module  # most programs have no host call, and need no parser

    call = parse_module(Source("<cache>", text)).entry.root
    place = Place(source, *span) if source and span else None
    return Instruction(name, call.opcode, call.shape, call.operands, call.attrs, place, call.metadata)
