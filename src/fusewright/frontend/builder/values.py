"""A value of the program that is being built. Its operators mean what NumPy's do."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from fusewright.errors import Error
from fusewright.frontend.builder.literals import is_number
from fusewright.frontend.builder.scopes import Scope
from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape

Operand: TypeAlias = "Value | complex | np.ndarray | np.generic | Sequence[Operand]"
_Binary = Callable[["Value", Operand], "Value"]


class Owner(Protocol):
    """What a value's operators need of the builder that made it."""

    _scope: Scope

    def _op(self, opcode: str, *operands: Any, **attrs: Any) -> Value: ...

    def _instruction(self, opcode: str, given: Any, like: Shape | None = None) -> Instruction: ...


def _both_ways(combine: Callable[[Value, Value], Value], name: str) -> tuple[_Binary, _Binary]:
    return lambda x, y: combine(x, x._beside(name, y)), lambda x, y: combine(x._beside(name, y), x)


def _elementwise(opcode: str, x: Value, y: Value, **attrs: Any) -> Value:
    if x.shape.dtype is y.shape.dtype and (dims := _common_dims(x.shape.dims, y.shape.dims)) is not None:
        x, y = _broadcast(x, dims), _broadcast(y, dims)
    return x._builder._op(opcode, x, y, **attrs)


def _operators(opcode: str, **attrs: Any) -> tuple[_Binary, _Binary]:
    return _both_ways(lambda x, y: _elementwise(opcode, x, y, **attrs), opcode)


def _true_divide(x: Value, y: Value) -> Value:
    if x.shape.dtype.is_integer:
        raise Error(f"/ would not be exact on {x.shape}; use //, or the builder's divide, which rounds toward zero")
    return _elementwise("divide", x, y)


def _remainder(x: Value, y: Value) -> tuple[Value, Value]:
    """HLO's remainder, and where its quotient was rounded up."""
    rest = _elementwise("remainder", x, y)
    return rest, (rest != 0) & ((rest < 0) != (y < 0))


def _modulo(x: Value, y: Value) -> Value:
    rest, is_over = _remainder(x, y)
    return x._builder._op("select", is_over, rest + y, rest)


def _floor_divide(x: Value, y: Value) -> Value:
    rest, is_over = _remainder(x, y)
    quotient = _elementwise("divide", x - rest, y)
    if x.shape.dtype.is_float:
        quotient = x._builder._op("round-nearest-even", quotient)
    return x._builder._op("select", is_over, quotient - 1, quotient)


def _shift_right(x: Value, y: Value) -> Value:
    return _elementwise("shift-right-arithmetic" if x.shape.dtype.is_signed else "shift-right-logical", x, y)


def _matmul(x: Value, y: Value) -> Value:
    left, right = x.shape, y.shape
    batch = _common_dims(left.dims[:-2], right.dims[:-2])
    if not left.rank or not right.rank or batch is None:
        raise Error(f"@ cannot multiply {left} by {right}")
    if right.rank <= 2 or left.rank == 1:
        axes = {"lhs_contracting_dims": left.rank - 1, "rhs_contracting_dims": max(right.rank - 2, 0)}
        return x._builder._op("dot", x, y, **axes)
    return x._builder._op(
        "dot",
        _broadcast(x, batch + left.dims[-2:]),
        _broadcast(y, batch + right.dims[-2:]),
        lhs_batch_dims=range(len(batch)),
        lhs_contracting_dims=len(batch) + 1,
        rhs_batch_dims=range(len(batch)),
        rhs_contracting_dims=len(batch),
    )


def _common_dims(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second))
    return tuple(b if a == 1 else a for a, b in pairs) if all(a == b or 1 in (a, b) for a, b in pairs) else None


def _broadcast(x: Value, dims: tuple[int, ...]) -> Value:
    if x.shape.dims == dims:
        return x
    kept = [axis for axis, size in enumerate(x.shape.dims, len(dims) - x.shape.rank) if size == dims[axis]]
    if len(kept) < x.shape.rank:
        x = x._builder._op("reshape", x, shape=[dims[axis] for axis in kept])
    return x._builder._op("broadcast", x, shape=dims, dimensions=kept)


class Value:
    """An array, a token or a tuple. It has a shape, and no contents until the program runs."""

    __slots__ = ("_builder", "_instruction", "_scope")
    __array_ufunc__ = None  # so that NumPy leaves `array + value` to us

    def __init__(self, builder: Owner, scope: Scope, instruction: Instruction) -> None:
        self._builder = builder
        self._scope = scope
        self._instruction = instruction

    @property
    def shape(self) -> Shape:
        return self._instruction.shape

    @property
    def T(self) -> Value:
        return self._builder._op("transpose", self, dimensions=reversed(range(self.shape.rank)))

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __pow__, __rpow__ = _operators("power")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")
    __xor__, __rxor__ = _operators("xor")
    __lshift__, __rlshift__ = _operators("shift-left")
    __rshift__, __rrshift__ = _both_ways(_shift_right, "shift-right")
    __truediv__, __rtruediv__ = _both_ways(_true_divide, "divide")
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide, "divide")
    __mod__, __rmod__ = _both_ways(_modulo, "remainder")
    __matmul__, __rmatmul__ = _both_ways(_matmul, "dot")
    __lt__, __gt__ = _operators("compare", direction="LT")
    __le__, __ge__ = _operators("compare", direction="LE")
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return self._compare(other, "EQ")

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return self._compare(other, "NE")

    def __neg__(self) -> Value:
        return self._builder._op("negate", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return self._builder._op("abs", self)

    def __invert__(self) -> Value:
        return self._builder._op("not", self)

    def __getitem__(self, index: int) -> Value:
        if isinstance(index, int) and -len(self.shape.elements) <= index < 0:
            index += len(self.shape.elements)
        if not self.shape.is_tuple:
            raise Error(f"only a tuple can be indexed or unpacked; for {self.shape}, use slice or dynamic_slice")
        return self._builder._op("get-tuple-element", self, index=index)

    def __iter__(self) -> Iterator[Value]:
        return iter([self[n] for n in range(len(self.shape.elements) if self.shape.is_tuple else 1)])

    def __bool__(self) -> bool:
        hint = "; use &, | and ~, or select, conditional or while_" * (self.shape.dtype is PRED)
        raise Error(f"{self!r} is neither true nor false until the program runs{hint}")

    def __repr__(self) -> str:
        return repr(self._instruction)

    def _compare(self, other: Any, direction: str) -> Value:
        if other is None or isinstance(other, str):
            return NotImplemented  # type: ignore[no-any-return]
        return _elementwise("compare", self, self._beside("compare", other), direction=direction)

    def _beside(self, opcode: str, other: Any) -> Value:
        """The other operand of an operator. A number takes this value's type."""
        builder = self._builder
        like = Shape(self.shape.dtype) if is_number(other) else None
        instruction = builder._instruction(opcode, other, like)
        return Value(builder, builder._scope, instruction)
