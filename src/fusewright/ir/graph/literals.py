"""The text of constants."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.errors import Error, Place
from fusewright.ir.graph.dtypes import PRED, DType
from fusewright.ir.graph.scanner import COMMENT, GAP, Scanner, Token
from fusewright.ir.graph.shapes import Shape

_REAL = Token(
    r"([+\-]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+\-]?[0-9]++)?|inf|nan(?:\(0x[0-9a-fA-F]++\))?))(?![\w.])"
)
_WHOLE = Token(r"([+\-]?[0-9]{1,100}+)(?![\w.])")
_TRUTH = Token(r"(true|false|0|1)(?![\w.])")
_ELISION = Token(rf"(\{{{GAP}\.\.\.)")
_TYPE_PREFIX = Token(r"(\w++\[[0-9,]*+\])(?:\{[0-9,]*+\}(?=\s*+\{))?")  # old dumps repeat the shape
_PLAIN_RUN = re.compile(rf"(?:[0-9eEinfa+\-.,{{}}\s]++|{COMMENT})*+")
_COMMENT = re.compile(COMMENT)
_KEEP_STRUCTURE = str.maketrans("", "", "0123456789eEinfa+-. \t\n")
_DROP_BRACES = str.maketrans("{}", "  ")
_CLOSING = Token(r"\}")
_VALUE_OR_CLOSING = Token(r"(?:[0-9\-({}]|(?:inf|nan|true|false)\b)")


def read_literal(scanner: Scanner, shape: Shape) -> Any:
    """A read-only array, or nested tuples of them."""
    _refuse_elision(scanner)
    if shape.is_tuple:
        scanner.expect("(", f"'(' to open a literal of {shape}")
        values = []
        for index, element in enumerate(shape.elements):
            if index:
                scanner.expect(",", f"',' and the rest of a literal of {shape}")
            values.append(read_literal(scanner, element))
        scanner.expect(")", f"')' to close a literal of {shape}")
        return tuple(values)
    if not shape.is_array:
        raise Error("a constant cannot be a token; after-all() makes one", Place(scanner.source, scanner.position))
    if (prefix := scanner.match(_TYPE_PREFIX)) and prefix[1] != str(shape.logical()):
        raise Error(f"the literal is marked {prefix[1]}, but the constant is {shape}", scanner.place(prefix))
    array = _read_in_bulk(scanner, shape)
    if array is None:
        array = _read_singly(scanner, shape)
    array = array.reshape(shape.dims)
    array.flags.writeable = False
    return array


def _refuse_elision(scanner: Scanner) -> None:
    if elision := scanner.match(_ELISION):
        cause = "the values were elided as {...}; dump again with --xla_dump_large_constants=true in XLA_FLAGS"
        raise Error(cause, scanner.place(elision))


def _read_in_bulk(scanner: Scanner, shape: Shape) -> np.ndarray | None:
    """Read plain numbers that fill a constant's parentheses with no step in Python for each; else None."""
    if not shape.dims or not shape.size or shape.dtype.is_complex:
        return None
    run = _PLAIN_RUN.match(scanner.text, scanner.position)
    if not run or shape.size > len(run[0]):
        return None
    text = _COMMENT.sub(" ", run[0])
    structure = ""
    for size in reversed(shape.dims):
        structure = "{" + ",".join([structure] * size) + "}"
    if text.translate(_KEEP_STRUCTURE) != structure:
        return None
    try:
        array, fits = _convert(text.translate(_DROP_BRACES).split(","), shape.dtype)
    except ValueError:
        return None
    if not fits.all():
        return None
    scanner.position = run.end()
    return array


def _read_singly(scanner: Scanner, shape: Shape) -> np.ndarray:
    dtype = shape.dtype
    pattern = _TRUTH if dtype is PRED else _WHOLE if dtype.is_integer else _REAL
    wanted = f"{'true or false' if dtype is PRED else 'an integer' if dtype.is_integer else 'a number'} for {shape}"
    numbers: list[re.Match[str]] = []

    def read_element() -> None:
        if dtype.is_complex:
            scanner.expect("(", f"a pair (real, imaginary) for {shape}")
            numbers.append(scanner.require(pattern, wanted))
            scanner.expect(",")
            numbers.append(scanner.require(pattern, wanted))
            scanner.expect(")")
        else:
            numbers.append(scanner.require(pattern, wanted))

    _read_from_axis(scanner, shape, 0, read_element)
    words = [{"true": "1", "false": "0"}.get(number[1], number[1]) for number in numbers]
    array, fits = _convert([word.partition("(")[0] for word in words], dtype.real)
    for index, word in enumerate(words):
        if word[-1] == ")":
            fits[index] &= _set_payload(array, index, int(word[word.index("(") + 1 : -1], 16), dtype.real)
    if not fits.all():
        misfit = numbers[fits.argmin()]
        raise Error(f"{misfit[1][:60]} is out of range for {dtype}", scanner.place(misfit))
    return array.view(dtype.numpy)


def _read_from_axis(scanner: Scanner, shape: Shape, axis: int, read_element: Callable[[], None]) -> None:
    if axis == shape.rank:
        read_element()
        return
    _refuse_elision(scanner)
    start = scanner.next_start()
    scanner.expect("{", f"'{{' to open axis {axis} of {shape}")
    count = 0
    while not scanner.match(_CLOSING):
        _read_from_axis(scanner, shape, axis + 1, read_element)
        count += 1
        if not scanner.accept(",") and not scanner.sees(_VALUE_OR_CLOSING):  # XLA does without commas
            raise scanner.unexpected("',' or '}'", ends_line=True)
    if count != shape.dims[axis]:
        cause = f"axis {axis} of {shape} needs {shape.dims[axis]} values, but the literal has {count}"
        raise Error(cause, scanner.place_from(start))


def _convert(words: Sequence[str], dtype: DType) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and which of them the type can hold."""
    if dtype.is_float:
        wide = np.array(list(map(float, words)))
        with np.errstate(all="ignore"):
            array = wide.astype(dtype.numpy)
            back = array.astype(np.float64)
        fits = (np.isfinite(back) == np.isfinite(wide)) & (np.isnan(back) == np.isnan(wide))
        for index in np.flatnonzero(np.isinf(wide)).tolist():
            fits[index] &= "inf" in words[index]  # and not 1e999
        return array, fits
    low = -(1 << dtype.bits - 1) if dtype.is_signed else 0
    exact = np.array(list(map(int, words)), dtype=object)
    fits = (exact >= low) & (exact < low + (1 << dtype.bits))
    return np.where(fits, exact, 0).astype(np.int64 if dtype.is_signed else np.uint64).astype(dtype.numpy), fits


@functools.cache
def _payload_mask(dtype: DType) -> int:
    """The bits that tell one NaN from another. A type with no infinity has no such bits."""
    return 0 if "fn" in dtype.name else (1 << int(dtype.limits.nmant)) - 1


def _set_payload(array: np.ndarray, index: int, payload: int, dtype: DType) -> bool:
    mask = _payload_mask(dtype)
    if possible := 0 < payload <= mask:
        bits = array.view(f"u{dtype.itemsize}")
        bits[index] = int(bits[index]) & ~mask | payload
    return possible


def write_literal(value: Any, shape: Shape) -> str:
    """Text that reads back to the same bits."""
    if shape.is_tuple:
        return f"({', '.join(map(write_literal, value, shape.elements))})"
    dtype = shape.dtype
    flat = np.ascontiguousarray(value).reshape(-1)
    if dtype is PRED:
        words = ["true" if truth else "false" for truth in flat.tolist()]
    elif dtype.is_integer:
        words = list(map(str, flat.tolist()))
    else:
        words = _spell_floats(flat.view(dtype.real.numpy), dtype.real)
    if dtype.is_complex:
        words = [f"({real}, {imaginary})" for real, imaginary in zip(words[::2], words[1::2])]
    dims = shape.dims
    if 0 in dims:
        dims = dims[: dims.index(0)]
        words = ["{}"] * Shape(dtype, dims).size
    for size in reversed(dims):
        words = [f"{{{', '.join(words[start : start + size])}}}" for start in range(0, len(words), size)]
    return words[0]


def _spell_floats(values: np.ndarray, dtype: DType) -> list[str]:
    with np.errstate(all="ignore"):
        wide = values.astype(np.float64)
        shortest = (values if dtype.bits > 32 else values.astype(np.float32)).astype(str).tolist()
    words = [word.removesuffix(".0") for word in shortest]
    bits = values.view(f"u{dtype.itemsize}")
    # NaNs differ, and so does the rare f32 whose shortest digits round the wrong way on their way through f64.
    for index in np.flatnonzero(_convert(words, dtype)[0].view(bits.dtype) != bits):
        words[index] = repr(float(wide[index]))
        if np.isnan(wide[index]):
            mask = _payload_mask(dtype)
            payload = int(bits[index]) & mask
            sign = "-" if int(bits[index]) >> dtype.bits - 1 else ""
            words[index] = f"{sign}nan" if payload == (mask + 1) // 2 else f"{sign}nan({payload:#x})"
    return words
