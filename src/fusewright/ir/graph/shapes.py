"""Shapes of arrays, tuples and tokens."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from fusewright.ir.graph.dtypes import TOKEN, TUPLE, DType


class Shape:
    """An immutable shape, compared by value. A missing layout is, and equals, row-major."""

    __slots__ = (
        "_hash",
        "byte_size",
        "depth",
        "dims",
        "dtype",
        "elements",
        "is_array",
        "is_row_major",
        "is_tuple",
        "layout",
        "parts",
        "rank",
        "size",
    )

    def __init__(
        self,
        dtype: DType,
        dims: Iterable[int] = (),
        layout: Iterable[int] | None = None,
        elements: Iterable[Shape] = (),
    ) -> None:
        self.dtype = dtype
        self.dims = tuple(dims)
        self.rank = len(self.dims)
        row_major = tuple(range(self.rank - 1, -1, -1))
        self.layout = row_major if layout is None else tuple(layout)  # minor to major
        self.is_row_major = self.layout == row_major
        self.is_tuple = dtype is TUPLE
        self.is_array = dtype is not TUPLE and dtype is not TOKEN
        self.elements = tuple(elements)
        self.size: int = math.prod(self.dims)
        self.byte_size: int = self.size * dtype.itemsize
        self.depth: int = 0  # how deep tuples nest inside
        self.parts: int = 0  # the tuples and leaves inside, at any depth
        if self.elements:
            self.byte_size = sum(element.byte_size for element in self.elements)
            self.depth = 1 + max(element.depth for element in self.elements)
            self.parts = sum(1 + element.parts for element in self.elements)
        self._hash = hash((dtype.name, self.dims, self.layout, self.elements))

    @staticmethod
    def tuple_of(elements: Iterable[Shape]) -> Shape:
        return Shape(TUPLE, elements=elements)

    def leaves(self) -> Iterator[Shape]:
        """The arrays and tokens inside, depth first."""
        if self.is_tuple:
            for element in self.elements:
                yield from element.leaves()
        else:
            yield self

    def logical(self) -> Shape:
        """The same shape with every layout row-major."""
        if self.is_tuple:
            return Shape.tuple_of(element.logical() for element in self.elements)
        return self if self.is_row_major else Shape(self.dtype, self.dims)

    def matches(self, other: Shape) -> bool:
        """Whether the two are equal, layouts aside."""
        return self is other or (
            self.dtype is other.dtype
            and self.dims == other.dims
            and len(self.elements) == len(other.elements)
            and (not self.elements or all(map(Shape.matches, self.elements, other.elements)))
        )

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Shape)
            and self.dtype is other.dtype
            and self.dims == other.dims
            and self.layout == other.layout
            and self.elements == other.elements
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Shape], tuple[object, ...]]:
        return Shape, (self.dtype, self.dims, self.layout, self.elements)  # a string's hash differs by process

    def __str__(self) -> str:
        if self.is_tuple:
            return f"({', '.join(map(str, self.elements))})"
        layout = "" if self.is_row_major else f"{{{','.join(map(str, self.layout))}}}"
        return f"{self.dtype.name}[{','.join(map(str, self.dims))}]{layout}"

    __repr__ = __str__
