"""Native support code, written in Python. Its types are those of ctypes, so Python and native code share each struct.

    @function(c_int64, POINTER(List))
    def total(numbers: Value) -> Value:
        so_far = variable(c_int64, 0)
        with each(numbers.count) as n, when(numbers.items[n] > 0):
            so_far.value += numbers.items[n]
        return so_far.value

The Python function runs once, and what it does to `Value`s is written down as LLVM IR. So Python's own `if` and `for`
choose and repeat what is written, and a plain Python function is inlined.
"""

from fusewright.backends.llvm.builder.control import again, each, leave, loop, otherwise, ret, switch, unless, when
from fusewright.backends.llvm.builder.functions import External, Function, Global, Imported, bound, function
from fusewright.backends.llvm.builder.memory import (
    aligned_up,
    atomic_add,
    atomic_and,
    atomic_load,
    atomic_store,
    atomic_swap,
    compare_and_swap,
    copy_bytes,
    fill_bytes,
    local,
    variable,
)
from fusewright.backends.llvm.builder.values import Operand, Value, at, call, cast, minimum, select, text_of, writing

__all__ = [
    "External",
    "Function",
    "Global",
    "Imported",
    "Operand",
    "Value",
    "again",
    "aligned_up",
    "at",
    "atomic_add",
    "atomic_and",
    "atomic_load",
    "atomic_store",
    "atomic_swap",
    "bound",
    "call",
    "cast",
    "compare_and_swap",
    "copy_bytes",
    "each",
    "fill_bytes",
    "function",
    "leave",
    "local",
    "loop",
    "minimum",
    "otherwise",
    "ret",
    "select",
    "switch",
    "text_of",
    "unless",
    "variable",
    "when",
    "writing",
]
