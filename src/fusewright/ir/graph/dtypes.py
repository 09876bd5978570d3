"""Element types."""

from __future__ import annotations

import enum
import functools
import importlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fusewright.errors import Error

_NUMPY_HAS = frozenset({"V0", "bool", *(np.dtype(code).name for code in "bBhHiIqQefdFD")})
_SMALL_FLOATS = {
    4: "e2m1fn",
    6: "e2m3fn e3m2fn",
    8: "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e5m3fnu e8m0fnu",
}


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

    def __init__(self, name: str, kind: Kind, bits: int, numpy_name: str) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.numpy_name = numpy_name
        self.itemsize = -(-bits // 8)  # types narrower than a byte still take one each
        self.is_float = kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX
        self.is_signed = kind is Kind.SIGNED
        self.is_integer = kind in (Kind.SIGNED, Kind.UNSIGNED)
        self.is_unsigned_float = name.endswith("fnu")
        self.richness = 3 if self.is_complex else 2 if self.is_float else int(self.is_integer)  # of its kind of number

    @property
    def has_numpy(self) -> bool:
        """Not all that we know are in every ml_dtypes."""
        return self.numpy_name in _NUMPY_HAS or hasattr(importlib.import_module("ml_dtypes"), self.numpy_name)

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """Importing ml_dtypes can take longer than all the rest of a run."""
        if self.numpy_name in _NUMPY_HAS:
            return np.dtype(self.numpy_name)
        import ml_dtypes

        if not self.has_numpy:
            raise Error(f"{self} needs a newer ml_dtypes than {ml_dtypes.__version__}; run pip install -U ml_dtypes")
        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.numpy_name))
        return found

    @property
    def limits(self) -> Any:
        """The `finfo` of a float, or of a complex number's parts."""
        if self.numpy_name in _NUMPY_HAS:
            return np.finfo(self.numpy)
        import ml_dtypes

        return ml_dtypes.finfo(self.numpy)

    def holds(self, other: DType) -> bool:
        """Are both integers, with every value of the other among this one's?"""
        is_wider = self.bits > other.bits and self.is_signed >= other.is_signed
        return self.is_integer and other.is_integer and (self is other or is_wider)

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
    types = [DType("pred", Kind.PRED, 1, "bool"), DType("token", Kind.TOKEN, 0, "V0")]
    for bits in (2, 4, 8, 16, 32, 64):
        types.append(DType(f"s{bits}", Kind.SIGNED, bits, f"int{bits}"))
        types.append(DType(f"u{bits}", Kind.UNSIGNED, bits, f"uint{bits}"))
    types += [DType(f"f{bits}", Kind.FLOAT, bits, f"float{bits}") for bits in (16, 32, 64)]
    types += [DType(f"c{bits}", Kind.COMPLEX, bits, f"complex{bits}") for bits in (64, 128)]
    types.append(DType("bf16", Kind.FLOAT, 16, "bfloat16"))
    for bits, forms in _SMALL_FLOATS.items():
        types += [DType(f"f{bits}{form}", Kind.FLOAT, bits, f"float{bits}_{form}") for form in forms.split()]
    return types


class _ByNumpy(Mapping[np.dtype[Any], DType]):
    """Looks a NumPy type up by its name, so that the others need not be loaded."""

    def __getitem__(self, numpy: np.dtype[Any]) -> DType:
        if numpy not in _FOUND and (dtype := BY_NUMPY_NAME[numpy.name]).numpy == numpy:
            _FOUND[numpy] = dtype
        return _FOUND[numpy]

    def __iter__(self) -> Iterator[np.dtype[Any]]:
        return (dtype.numpy for dtype in BY_NUMPY_NAME.values() if dtype.has_numpy)

    def __len__(self) -> int:
        return sum(dtype.has_numpy for dtype in BY_NUMPY_NAME.values())


BY_NAME = {dtype.name: dtype for dtype in _element_types()}
BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in BY_NAME.values() if dtype.kind is not Kind.TOKEN}
BY_NUMPY = _ByNumpy()
_FOUND: dict[np.dtype[Any], DType] = {}

TUPLE = DType("tuple", Kind.TUPLE, 0, "V0")
PRED, TOKEN = BY_NAME["pred"], BY_NAME["token"]
S8, S16, S32, S64 = (BY_NAME[f"s{bits}"] for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (BY_NAME[f"u{bits}"] for bits in (8, 16, 32, 64))
F16, BF16, F32, F64 = (BY_NAME[name] for name in ("f16", "bf16", "f32", "f64"))
C64, C128 = BY_NAME["c64"], BY_NAME["c128"]


def signed(bits: int) -> DType:
    return BY_NAME[f"s{bits}"]


def unsigned(bits: int) -> DType:
    if f"u{bits}" not in BY_NAME:
        raise Error(f"works on a number's bits, and there is no integer type of {bits} bits")
    return BY_NAME[f"u{bits}"]
