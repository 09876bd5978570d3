"""Between a caller's values and the flat lists of arrays that a program takes and gives."""

from __future__ import annotations

import cmath
import contextlib
import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.errors import Error
from fusewright.ir.graph.dtypes import BY_NUMPY, PRED, TOKEN, DType
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.limits import MAX_TUPLE_DEPTH
from fusewright.ir.graph.shapes import Shape

TOKEN_VALUE = np.empty(0, np.uint8)  # what stands for a token among leaves

_LISTED_PARAMETERS = 8


class ResidentArray:
    """An array in a device's own memory. `numpy.asarray` brings it to the host."""

    __slots__ = ()
    is_read_only: bool  # a program to which it is donated then overwrites a copy

    if TYPE_CHECKING:

        @property
        def dtype(self) -> np.dtype[Any]: ...

        @property
        def shape(self) -> tuple[int, ...]: ...

        def copy(self) -> ResidentArray: ...


Buffer = np.ndarray | ResidentArray
Resident = Callable[[Any], ResidentArray | None]  # a value as it lies on a device, if it does


def array_type(leaf: Shape) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The dtype and shape of the array that stands for a leaf."""
    return (TOKEN_VALUE.dtype, TOKEN_VALUE.shape) if leaf.dtype is TOKEN else (leaf.dtype.numpy, leaf.dims)


def address_of(array: np.ndarray) -> int:
    """Of its first element. This is the first field of NumPy's object, and `array.ctypes` takes ten times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


class Signature:
    def __init__(self, computation: Computation) -> None:
        self._names = [parameter.name for parameter in computation.parameters]
        self._shapes = [parameter.shape.logical() for parameter in computation.parameters]
        self._result = computation.root.shape
        self.takes_arrays = all(shape.is_array for shape in self._shapes)
        # No array has a shape of None, so tuples and tokens never take the quick path.
        self._expected = [(shape.dtype.numpy, shape.dims if shape.is_array else None) for shape in self._shapes]

    def flatten(self, args: Sequence[Any], resident: Resident | None = None) -> list[Any]:
        """The arguments' leaves: C-contiguous, aligned and in native byte order, copied only to make them so."""
        if len(args) != len(self._shapes):
            raise self._count_error(len(args))
        leaves: list[Any] = []
        for number, (value, (dtype, dims)) in enumerate(zip(args, self._expected)):
            if type(value) is np.ndarray and value.dtype is dtype and value.shape == dims:
                flags = value.flags
                if flags.c_contiguous and flags.aligned:
                    leaves.append(value)
                    continue
            elif resident and isinstance(value, ResidentArray) and value.dtype is dtype and value.shape == dims:
                leaves.append(value)
                continue
            where = f"parameter {number} ('{self._names[number]}')"
            leaves += checked_leaves(value, self._shapes[number], where, resident)
        return leaves

    def unflatten(self, leaves: Sequence[Buffer]) -> Any:
        """The result: an array, None for a token, or nested tuples of those."""
        return leaves[0] if self._result.is_array else nest(self._result, iter(leaves), token=None)

    def _count_error(self, given: int) -> Error:
        count = len(self._shapes)
        listed = [f"{name}: {shape}" for name, shape in zip(self._names[:_LISTED_PARAMETERS], self._shapes)]
        listed += ["..."] * (count > _LISTED_PARAMETERS)
        cause = f"the program takes {count} argument{'s' * (count != 1)} ({', '.join(listed)}), but got {given}"
        if given < count:
            cause += f": parameter {given} ('{self._names[given]}'), {self._shapes[given]}, is missing"
        return Error(cause)


def nest(shape: Shape, leaves: Iterator[Buffer], token: np.ndarray | None = TOKEN_VALUE) -> Any:
    """Take as many leaves as the shape has, and put them in its tuples."""
    if shape.is_tuple:
        return tuple([nest(element, leaves, token) for element in shape.elements])
    leaf = next(leaves)
    return token if shape.dtype is TOKEN else leaf


def leaves_of(values: Iterable[Any]) -> list[np.ndarray]:
    """The arrays inside nested tuples, depth first."""
    return [leaf for value in values for leaf in (leaves_of(value) if isinstance(value, tuple) else (value,))]


def shape_and_leaves(value: Any, where: str, depth: int = 0) -> tuple[Shape, list[np.ndarray]]:
    """For a value that no shape is expected of. Nothing is copied, and a Python number has NumPy's type for it."""
    if isinstance(value, tuple):
        if depth == MAX_TUPLE_DEPTH:
            raise Error(f"{where.partition('[')[0]} nests tuples deeper than the limit of {MAX_TUPLE_DEPTH}")
        parts = [shape_and_leaves(part, f"{where}[{index}]", depth + 1) for index, part in enumerate(value)]
        return Shape.tuple_of(shape for shape, _ in parts), [leaf for _, leaves in parts for leaf in leaves]
    if value is None and depth:
        return Shape(TOKEN), [TOKEN_VALUE]
    array = np.asarray(value) if isinstance(value, int | float | complex) else as_array(value, where)
    if array is None:
        raise Error(f"{where} must be an array or a tuple, but got {_describe(value, Shape(TOKEN))}")
    dtype = BY_NUMPY.get(array.dtype if array.dtype.isnative else array.dtype.newbyteorder())
    if dtype is None:
        raise Error(f"{where} has the dtype {array.dtype}, which no program can hold")
    return Shape(dtype, array.shape), [array]


def checked_leaves(value: Any, shape: Shape, where: str, resident: Resident | None = None) -> list[Any]:
    if resident and (there := resident(value)):
        if shape.is_array and (there.dtype, there.shape) == array_type(shape):
            return [there]
        value = np.broadcast_to(np.zeros((), there.dtype), there.shape)  # to be refused as any other array is
    if shape.is_tuple and isinstance(value, tuple | list) and len(value) == len(shape.elements):
        return [
            leaf
            for index, (part, element) in enumerate(zip(value, shape.elements))
            for leaf in checked_leaves(part, element, f"{where}[{index}]", resident)
        ]
    if shape.dtype is TOKEN and value is None:
        return [TOKEN_VALUE]
    if type(value) in (bool, int, float, complex):
        array = as_scalar(value, shape.dtype) if shape.is_array and not shape.dims else None
    else:
        array = as_array(value, where)
    if array is not None and not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array is None or not shape.is_array or array.dtype != shape.dtype.numpy or array.shape != shape.dims:
        wanted = f"a tuple {shape}" if shape.is_tuple else "None, for a token" if shape.dtype is TOKEN else shape
        raise Error(f"{where} must be {wanted}, but got {_describe(value if array is None else array, shape)}")
    if array.dtype is not shape.dtype.numpy:  # equal, as an unpickled one is, but native code compares by identity
        array = array.view(shape.dtype.numpy)
    return [np.require(array, requirements=("C", "A"))]


def as_scalar(value: complex, dtype: DType) -> np.ndarray | None:
    """A Python number as the type, if the type can hold it. A float may round, but not overflow."""
    if isinstance(value, bool) or dtype is PRED:
        return np.array(value) if isinstance(value, bool) and dtype is PRED else None
    if dtype.is_integer:
        low = -(1 << dtype.bits - 1) if dtype.is_signed else 0
        return (
            np.array(value, dtype.numpy) if isinstance(value, int) and low <= value < low + (1 << dtype.bits) else None
        )
    if isinstance(value, complex) and not dtype.is_complex:
        return None
    with contextlib.suppress(OverflowError), np.errstate(all="ignore"):
        array = np.array(value, np.complex128 if dtype.is_complex else np.float64).astype(dtype.numpy)
        if cmath.isfinite(array.item()) == cmath.isfinite(value):
            return array
    return None


def as_array(value: Any, where: str) -> np.ndarray | None:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    # Another library's code runs here and may raise anything. NumPy's DLPack lacks the narrow floats.
    failure = None
    for protocol, convert in (("__dlpack__", np.from_dlpack), ("__array__", np.asarray)):
        if hasattr(value, protocol):
            try:
                return np.asarray(convert(value))
            except Exception as error:
                failure = error
    if failure:
        raise Error(f"{where} is a {type(value).__name__} that cannot be read as an array: {failure}") from failure
    return None


def _describe(value: Any, wanted: Shape) -> str:
    if isinstance(value, np.ndarray):
        dtype = BY_NUMPY.get(value.dtype)
        spelt = f"{dtype or value.dtype}[{','.join(map(str, value.shape))}]"
        if wanted.is_array and dtype is not wanted.dtype:
            return f"{spelt}; its dtype is {value.dtype}, and must be {wanted.dtype.numpy}"
        return spelt
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of length {len(value)}"
    if isinstance(value, int) and value.bit_length() > 128:
        return f"a Python int of {value.bit_length()} bits"
    if isinstance(value, int | float | complex):
        return f"the Python {type(value).__name__} {value}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
