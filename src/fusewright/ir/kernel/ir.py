"""Statements and values of a kernel.

Values are scalars of the core types (pred, 8- to 64-bit integers, f32 and f64), each assigned once. A statement
that has one result is that value. Vectors appear only as a `Map` whose axis is bound to lanes.
"""

from __future__ import annotations

import enum
import functools
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fusewright.ir.graph.dtypes import F32, PRED, DType
from fusewright.ir.indexing import Index, Var

# What an emitter spells out. Any other opcode is a function of the math library. No op traps.
# fmt: off
CORE_OPS = frozenset({
    "add", "subtract", "multiply", "negate",  # integers wrap
    "multiply_add",  # floats: a * b + c, rounded once or twice as the target likes
    "fma",  # the same, rounded once on every target
    "divide", "remainder",  # integers truncate, and the caller rules out x / 0 and MIN / -1; no float remainder
    "minimum", "maximum",  # NaN wins, and -0.0 is below +0.0
    "abs", "copy_sign", "sqrt", "floor", "ceil", "truncate", "round_even",  # floats
    "and", "or", "xor", "not",  # integers and pred
    "shift_left", "shift_right",  # by less than the width, else unspecified; a signed type shifts arithmetically
    "count_ones", "leading_zeros",
    "less", "less_equal", "equal", "not_equal",  # only not_equal holds for NaN; pred takes only the last two
    "select",
    "convert",  # like a C cast: a float that the integer type cannot hold gives an unspecified value; never to pred
    "bitcast",  # between types of one width
})
# fmt: on

# How often a `While` is taken to run if nobody knows, and a `Sort` to touch each element.
ASSUMED_TRIPS = 16

# The detail of a multiply that may round once with the add or subtract that uses it.
CONTRACTIBLE = "contractible"
# The detail of such a multiply of f32 if its operands may also be rounded to TF32.
ROUGH = "rough"
# The detail of a select between a load and a constant, if that load is inside its buffer whenever it is chosen.
PADDING = "padding"


class Buffer:
    """A flat array. A kernel's parameters name its operands; any other buffer is local to the loop that uses it."""

    __slots__ = ("dtype", "name", "size")

    def __init__(self, dtype: DType, size: int, name: str = "") -> None:
        self.dtype = dtype
        self.size = size
        self.name = name

    @property
    def byte_size(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"<{self.name}: {self.dtype}[{self.size}]>"


class SharedBuffer(Buffer):
    """A local of a GPU's workgroup, which all its threads see."""

    __slots__ = ()


MATRIX_SIDE = 16  # the rows and the columns of a square of sums


def matrix_terms(dtype: DType) -> int:
    """How many are added to each of those at once."""
    return 32 // dtype.itemsize


class Sums(Buffer):
    """Squares that start as zeros. A subgroup of so many threads holds them in registers, in the target's own way."""

    __slots__ = ("threads",)

    def __init__(self, dtype: DType, squares: int, threads: int) -> None:
        super().__init__(dtype, squares * MATRIX_SIDE * MATRIX_SIDE)
        self.threads = threads


class Value:
    """A scalar. A plain one is a block's parameter, or belongs to the loop that names it."""

    __slots__ = ("dtype",)

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype


class Const(Value):
    """A literal, which is no statement. It holds bits, so that NaNs and zeros keep their identity."""

    __slots__ = ("bits",)

    def __init__(self, dtype: DType, bits: int) -> None:
        self.dtype = dtype
        self.bits = bits

    @property
    def number(self) -> Any:
        if self.dtype.is_float:
            return struct.unpack(
                "<f" if self.dtype is F32 else "<d", self.bits.to_bytes(self.dtype.itemsize, "little")
            )[0]
        if self.dtype.is_signed and self.bits >> self.dtype.bits - 1:
            return self.bits - (1 << self.dtype.bits)
        return self.bits


const_from_bits = functools.lru_cache(maxsize=1 << 14)(Const)


def const(dtype: DType, number: float) -> Const:
    """The nearest value of a core type; an integer wraps."""
    if not dtype.is_float:
        return const_from_bits(dtype, int(number) & (1 << dtype.bits) - 1)
    return const_from_bits(dtype, int.from_bytes(struct.pack("<f" if dtype is F32 else "<d", number), "little"))


class Op(Value):
    """A core op, or a function of the math library. `detail` is a hashable setting, such as a number format."""

    __slots__ = ("args", "detail", "opcode")

    def __init__(self, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any = None) -> None:
        self.opcode = opcode
        self.dtype = dtype
        self.args = args
        self.detail = detail


class IndexValue(Value):
    """An index as an integer."""

    __slots__ = ("index",)

    def __init__(self, dtype: DType, index: Index) -> None:
        self.dtype = dtype
        self.index = index


class Within(Value):
    """Whether 0 <= index < extent."""

    __slots__ = ("extent", "index")

    def __init__(self, index: Index, extent: int) -> None:
        self.dtype = PRED
        self.index = index
        self.extent = extent


class Load(Value):
    """An element. A guarded load may fall outside the buffer, where it reads nothing and gives any value."""

    __slots__ = ("buffer", "guarded", "index")

    def __init__(self, buffer: Buffer, index: Index, guarded: bool) -> None:
        self.dtype = buffer.dtype
        self.buffer = buffer
        self.index = index
        self.guarded = guarded


class Shuffle(Value):
    """The value of another thread of a GPU's subgroup: the one whose number is this one's xor `distance`."""

    __slots__ = ("distance", "value")

    def __init__(self, value: Value, distance: int) -> None:
        self.dtype = value.dtype
        self.value = value
        self.distance = distance


class Pick(Value):
    """Each lane takes one of the lanes of two values. Those of the second are numbered after those of the first."""

    __slots__ = ("args", "lanes")

    def __init__(self, args: tuple[Value, ...], lanes: tuple[int, ...]) -> None:
        self.dtype = args[0].dtype
        self.args = args
        self.lanes = lanes


@dataclass(eq=False, repr=False, slots=True)
class Barrier:
    """Waits for every thread of the workgroup, and sees what they have stored."""


class Factors(NamedTuple):
    """Matrices of `MATRIX_SIDE` points, each with `matrix_terms` terms, in lines that are `pitch` words apart."""

    starts: tuple[Index, ...]
    pitch: int
    is_turned: bool  # a line holds one term of every point, and not every term of one


@dataclass(eq=False, repr=False, slots=True)
class MultiplyMatrices:
    """A subgroup adds the product of each of the `rows` with each of the `columns` to the next square of its sums.

    The words hold terms of `dtype`, the first in the lowest bits. An f32 is cut short to TF32.
    """

    sums: Sums
    words: Buffer
    dtype: DType
    rows: Factors
    columns: Factors


@dataclass(eq=False, repr=False, slots=True)
class StoreMatrix:
    """A subgroup stores the bits of one square of its sums, in rows that are `pitch` words apart."""

    sums: Sums
    words: Buffer
    square: int
    start: Index
    pitch: int


@dataclass(eq=False, repr=False, slots=True)
class Bind:
    """Makes an integer, which is known to lie in the variable's range, usable in indices."""

    var: Var
    value: Value


@dataclass(eq=False, repr=False, slots=True)
class Store:
    buffer: Buffer
    index: Index
    value: Value


@dataclass(eq=False, repr=False, slots=True)
class Prefetch:
    """Asks that an element be brought near, from a buffer that the kernel uses. It may lie outside that buffer."""

    buffer: Buffer
    index: Index


@dataclass(eq=False, repr=False, slots=True)
class Block:
    """A function of scalars: a combiner, a comparator, or a definition in the math library.

    Whoever makes a combiner says what is known of it. With nothing known, it is applied in order.
    """

    params: tuple[Value, ...]
    body: list[Statement]
    results: tuple[Value, ...]
    opcodes: tuple[str, ...] = ()  # if each result is a commutative core op on its own pair of parameters
    order_free: Block | None = None  # if it picks one of its terms: a way to pick among terms in any order
    ascending: Block | None = None  # if it picks a term and its position: a shorter way, while positions never fall
    moves: bool = False  # it gives the first element the first value, and the second what the first held


@dataclass(eq=False, repr=False, slots=True)
class Accumulate:
    """Sets the elements to combiner(*elements, *values). Iterations of a `Map` may meet at one element.

    One that a GPU schedule leaves is atomic. It has a single buffer, or `moves` to an element that is its own.
    """

    buffers: tuple[Buffer, ...]
    indices: tuple[Index, ...]
    values: tuple[Value, ...]
    combiner: Block


@dataclass(eq=False, repr=False, slots=True)
class Reduction:
    """Combines `inits`, once, with the `values` of every iteration of a `Map`, in any grouping."""

    inits: tuple[Value, ...]
    values: tuple[Value, ...]
    combiner: Block
    results: tuple[Value, ...]


class Binding(enum.Enum):
    """How a schedule runs a `Map`. A bound one has a single axis."""

    FREE = "map"
    LANES = "lanes"
    TASKS = "tasks"
    GROUPS = "groups"  # the workgroups of a GPU
    THREADS = "threads"  # of one workgroup


@dataclass(eq=False, repr=False, slots=True)
class Map:
    """Independent iterations: none reads or overwrites what another writes, `Accumulate` and its own locals aside.

    On a CPU, a last block that steps back so as to be whole may store the same bits again.
    """

    axes: tuple[Var, ...]
    body: list[Statement] = field(default_factory=list)
    reductions: list[Reduction] = field(default_factory=list)
    binding: Binding = Binding.FREE


@dataclass(eq=False, repr=False, slots=True)
class Carry:
    """A value handed from one iteration of a `For` to the next: `current` inside, and `result` after the last."""

    init: Value
    current: Value
    next: Value
    result: Value


@dataclass(eq=False, repr=False, slots=True)
class For:
    """Iterations in order. `limit`, which is at least 1, can end the loop before its axis does.

    Iterations communicate through their carries, and through buffers only if `through_memory` says so.
    """

    axis: Var
    limit: Index | None = None
    through_memory: bool = False
    body: list[Statement] = field(default_factory=list)
    carries: list[Carry] = field(default_factory=list)
    usual_trips: int | None = None  # if the limit comes from data, and is mostly far short of the axis

    @property
    def trips(self) -> int:
        """About how many it takes."""
        return self.usual_trips or self.axis.extent


@dataclass(eq=False, repr=False, slots=True)
class While:
    """Runs `test`, and then `body` and itself again if the condition held. Its state lives in buffers.

    In lanes it goes on while the condition holds for any, so its body must then change nothing for the others.
    """

    test: list[Statement]
    condition: Value
    body: list[Statement]
    may_not_end: bool  # it is the user's, who must be able to interrupt it
    trips: int  # about how many it takes


@dataclass(eq=False, repr=False, slots=True)
class If:
    condition: Value
    body: list[Statement]


@dataclass(eq=False, repr=False, slots=True)
class Sort:
    """Sorts buffers of one size together, stably. Only the first `keep` elements are defined afterwards.

    The comparator takes one element of each buffer, then another of each, and says if the first goes strictly before.
    """

    buffers: tuple[Buffer, ...]
    comparator: Block
    keep: int


@dataclass(eq=False, repr=False, slots=True)
class Routine:
    """The body of a loop, scheduled for a CPU, whose sizes come as `numbers`. Its name says all that it does.

    So it is written once in a process, and compiled once for a machine.
    """

    name: str
    params: tuple[Buffer, ...]
    numbers: tuple[Var, ...]
    trip: Var
    body: list[Statement]
    reads: frozenset[Buffer]
    writes: frozenset[Buffer]
    work: int  # of a trip


class Stretch(NamedTuple):
    buffer: Buffer
    start: Index
    length: int


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """Runs so many independent trips of a routine, which touch nothing outside the stretches."""

    routine: Routine
    trips: int
    stretches: tuple[Stretch, ...]
    numbers: tuple[Index, ...]

    def among(self, params: frozenset[Buffer]) -> list[Stretch]:
        return [stretch for param, stretch in zip(self.routine.params, self.stretches) if param in params]


Pure = Op | IndexValue | Within | Load | Bind
OfMatrices = MultiplyMatrices | StoreMatrix
Scheduled = Shuffle | Pick | Barrier | Prefetch | OfMatrices
Statement = Pure | Store | Accumulate | Map | For | While | If | Sort | Call | Scheduled


@dataclass(eq=False, repr=False, slots=True)
class Kernel:
    """Statements over parameters that do not overlap."""

    params: tuple[Buffer, ...]
    body: list[Statement]


def axis(extent: int) -> Var:
    return Var(0, extent - 1)
