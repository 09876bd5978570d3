"""A custom call's `backend_config`, when it is a dictionary in MLIR's spelling: `{uplo = 76 : ui8, left = true}`."""

from __future__ import annotations

import re
import struct
from typing import Any

import numpy as np

from fusewright.errors import Error, Source
from fusewright.ir.graph import limits
from fusewright.ir.graph.dtypes import BY_NAME
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.scanner import Scanner, token

_DICTIONARY = re.compile(r'\s*\{\s*(?:\}|(?:[\w.$\-]+|"[^"]*")\s*=)')
_KEY = token(r"([\w.$\-]++)")
_NUMBER = token(r"(0x[0-9A-Fa-f]{1,16}|-?[0-9]{1,400}(?:\.[0-9]*+)?(?:[eE][+\-]?[0-9]++)?|true|false)")
_TYPE = token(r"(\w++)")
_ARRAY = token(r"array<(\w++)")
_TENSOR = token(r">\s*:\s*(tensor<((?:[0-9]++x)*+)(\w++)>)")
_STRING = token(r'"((?:[^"\\]|\\.)*+)"')
_ESCAPE = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|(.))")
_FLOAT_FORMATS = {"f16": ">e", "f32": ">f", "f64": ">d"}


def read_config(call: Instruction) -> dict[str, Any]:
    """Numbers, truth values, strings, lists, arrays and dictionaries. A config of any other form gives no entries."""
    text = call.attrs["backend_config"] or ""
    try:
        if text.startswith('"'):
            text = Scanner(Source("", text)).string()
        return dict(_value(Scanner(Source("", text)), 0)) if _DICTIONARY.match(text) else {}
    except Error as error:
        raise Error(f"has a backend_config that cannot be read: {error.cause}") from None


def _value(scanner: Scanner, depth: int) -> Any:
    def entry() -> tuple[str, Any]:
        key = (scanner.match(_STRING) or scanner.require(_KEY, "a name"))[1]
        scanner.expect("=")
        return key, _value(scanner, depth + 1)

    if depth > limits.MAX_INLINE_DEPTH:
        raise Error(f"it nests deeper than the limit of {limits.MAX_INLINE_DEPTH}")
    if scanner.accept("{"):
        return dict(scanner.items(entry, "}"))
    if scanner.accept("["):
        return scanner.items(lambda: _value(scanner, depth + 1), "]")
    if found := scanner.match(_STRING):
        return _ESCAPE.sub(_unescape, found[1].encode()).decode(errors="surrogateescape")
    if array := scanner.match(_ARRAY):
        scanner.accept(":")
        return scanner.items(lambda: _number(scanner.require(_NUMBER, "a number")[1], array[1]), ">")
    if scanner.accept("dense<"):
        return _dense(scanner, depth)
    spelt = scanner.require(_NUMBER, "a number, a string, a list or a dictionary")[1]
    return _number(spelt, scanner.require(_TYPE, "a type")[1] if scanner.accept(":") else "")


def _dense(scanner: Scanner, depth: int) -> np.ndarray:
    """Nested lists, one value for all, or the bytes in hexadecimal."""
    value = _value(scanner, depth + 1)
    found = scanner.require(_TENSOR, "'>' and the type of a tensor")
    name = "pred" if found[3] == "i1" else re.sub("^s?i", "s", found[3]).replace("ui", "u")
    try:
        dims, dtype = [int(size) for size in found[2].split("x")[:-1]], BY_NAME[name].numpy
        if isinstance(value, str):
            return np.frombuffer(bytes.fromhex(value[2:]), dtype).reshape(dims)
        return np.broadcast_to(np.array(value, dtype), dims)
    except (KeyError, OverflowError, TypeError, ValueError):
        raise Error(f"a dense value does not suit {found[1]}") from None


def _unescape(found: re.Match[bytes]) -> bytes:
    return bytes([int(found[1], 16)]) if found[1] else {b"n": b"\n", b"t": b"\t"}.get(found[2], found[2])


def _number(spelt: str, type_name: str) -> Any:
    if spelt in ("true", "false"):
        return spelt == "true"
    if not spelt.startswith("0x"):
        return int(spelt) if spelt.lstrip("-").isdigit() else float(spelt)
    if form := _FLOAT_FORMATS.get(type_name):  # MLIR spells an infinity or a NaN by its bits
        return struct.unpack(form, int(spelt, 16).to_bytes(8)[-struct.calcsize(form) :])[0]
    return int(spelt, 16)
