"""Element types."""

from __future__ import annotations

import enum
from typing import Any

import ml_dtypes
import numpy as np


class Kind(enum.Enum):
    PRED = "pred"
    SIGNED = "signed integer"
    UNSIGNED = "unsigned integer"
    FLOAT = "floating-point"
    COMPLEX = "complex"
    TOKEN = "token"
    TUPLE = "tuple"


class DType:
    """An element type. Each exists once, so compare with `is`."""

    __slots__ = ("bits", "is_complex", "is_float", "is_integer", "is_signed", "itemsize", "kind", "name", "numpy")

    def __init__(self, name: str, kind: Kind, bits: int, numpy: Any) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.itemsize: int = self.numpy.itemsize  # types narrower than a byte still take one each
        self.is_float = kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX
        self.is_signed = kind is Kind.SIGNED
        self.is_integer = kind in (Kind.SIGNED, Kind.UNSIGNED)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    @property
    def real(self) -> DType:
        """The type of a complex number's parts; any other type is its own."""
        return BY_NAME[f"f{self.bits // 2}"] if self.is_complex else self


def _named(name: str) -> DType:
    return TUPLE if name == TUPLE.name else BY_NAME[name]


def _element_types() -> list[DType]:
    types = [DType("pred", Kind.PRED, 1, np.bool_), DType("token", Kind.TOKEN, 0, "V0")]
    for bits in (2, 4, 8, 16, 32, 64):
        home = ml_dtypes if bits < 8 else np
        types.append(DType(f"s{bits}", Kind.SIGNED, bits, getattr(home, f"int{bits}")))
        types.append(DType(f"u{bits}", Kind.UNSIGNED, bits, getattr(home, f"uint{bits}")))
    types += [DType(f"f{bits}", Kind.FLOAT, bits, f"float{bits}") for bits in (16, 32, 64)]
    types += [DType(f"c{bits}", Kind.COMPLEX, bits, f"complex{bits}") for bits in (64, 128)]
    types.append(DType("bf16", Kind.FLOAT, 16, ml_dtypes.bfloat16))
    types.append(DType("f4e2m1fn", Kind.FLOAT, 4, ml_dtypes.float4_e2m1fn))
    for form in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"):
        types.append(DType(f"f8{form}", Kind.FLOAT, 8, getattr(ml_dtypes, f"float8_{form}")))
    return types


BY_NAME = {dtype.name: dtype for dtype in _element_types()}
BY_NUMPY = {dtype.numpy: dtype for dtype in BY_NAME.values() if dtype.kind is not Kind.TOKEN}

TUPLE = DType("tuple", Kind.TUPLE, 0, "V0")
PRED, TOKEN = BY_NAME["pred"], BY_NAME["token"]
S8, S16, S32, S64 = (BY_NAME[f"s{bits}"] for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (BY_NAME[f"u{bits}"] for bits in (8, 16, 32, 64))
F16, BF16, F32, F64 = (BY_NAME[name] for name in ("f16", "bf16", "f32", "f64"))
C64, C128 = BY_NAME["c64"], BY_NAME["c128"]


def signed(bits: int) -> DType:
    return BY_NAME[f"s{bits}"]


def unsigned(bits: int) -> DType:
    return BY_NAME[f"u{bits}"]
