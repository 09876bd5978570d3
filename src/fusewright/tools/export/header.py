"""The header, for C from C89 and for C++. A user's text goes only into string literals, and never into a comment."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence

from fusewright.backends.cpu.processors import Processor
from fusewright.ir.graph.dtypes import F32, F64, PRED, TOKEN, DType
from fusewright.options import Options
from fusewright.tools.export.interface import Array, Interface, Status

_HEADER = """\
/* Written by `fusewright export`, for {triple} and the processor {arch}.
 * A call uses {threads}. Subnormal floats are {subnormals}. */

#ifndef FUSEWRIGHT_EXPORT_{name}_H
#define FUSEWRIGHT_EXPORT_{name}_H

#define {name}_PROGRAM {program}
#define {name}_SCRATCH_BYTES {scratch_bytes}

{args}

{results}

#ifdef __cplusplus
extern "C" {{
#endif

/* Runs the program and returns 0. It does nothing and returns {null_pointer} if one of these three
 * that it needs is null, or {wrong_processor} if the processor is too old for this code.
 *
 * args     a pointer to each argument, none of which is written
 * results  a pointer to room for each result, which overlaps no other array
 * scratch  {name}_SCRATCH_BYTES bytes, which may hold anything, and which no other call is using
 *
 * Arrays are dense and in C order. The alignment that malloc gives is enough for all. */
int {function}(const void *const *args, void *const *results, void *scratch);

#ifdef __cplusplus
}}
#endif

#endif
"""


def write_header(interface: Interface, options: Options, processor: Processor) -> str:
    threads = processor.target.threads
    return _HEADER.format(
        name=interface.name,
        function=interface.function,
        null_pointer=Status.NULL_POINTER.value,
        wrong_processor=Status.WRONG_PROCESSOR.value,
        triple=processor.triple,
        arch=processor.name,
        threads="only its caller's thread" if threads == 1 else f"up to {threads} threads",
        subnormals="flushed to zero" if options.ftz else "kept",
        program=_string(interface.program_name),
        scratch_bytes=interface.scratch_bytes,
        args=_describe(f"{interface.name}_ARG", "args", interface.args),
        results=_describe(f"{interface.name}_RESULT", "results", interface.results),
    )


def _describe(prefix: str, parameter: str, arrays: Sequence[Array]) -> str:
    sizes = _initializer([array.shape.byte_size for array in arrays] or [0])
    lines = [f"#define {prefix}_COUNT {len(arrays)}", f"#define {prefix}_BYTES {sizes}"]
    for number, (name, shape) in enumerate(arrays):
        macros = {
            "NAME": _string(name),
            "TYPE": _string(shape.dtype.name),
            "RANK": shape.rank,
            "DIMS": _initializer(shape.dims or [1]),
            "ELEMENTS": 0 if shape.dtype is TOKEN else shape.size,
            "BYTES": shape.byte_size,
        }
        lines += ["", f"/* {parameter}[{number}] is {shape}: {_element(shape.dtype)} */"]
        lines += [f"#define {prefix}{number}_{key} {value}" for key, value in macros.items()]
    return "\n".join(lines)


def _element(dtype: DType) -> str:
    if dtype is TOKEN:
        return "never touched"
    if dtype is PRED:
        return "uint8_t, 0 or 1"
    if dtype.is_complex:
        return f"pairs of {_element(dtype.real)}, the real part first"
    if dtype in (F32, F64):
        return "float" if dtype is F32 else "double"
    if dtype.bits < 8:
        return f"the low {dtype.bits} bits of each uint8_t"
    return f"the bits, as uint{dtype.bits}_t" if dtype.is_float else f"{dtype.numpy_name}_t"


def _initializer(numbers: Iterable[int]) -> str:
    """C has no empty one."""
    return "{" + " \\\n  ".join(textwrap.wrap(", ".join(map(str, numbers)), 80)) + "}"


def _string(text: str) -> str:
    """A question mark is escaped too, since two would start a trigraph."""
    encoded = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in encoded) + '"'
