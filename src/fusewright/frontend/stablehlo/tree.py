"""A program as it is written. Every op has the parts of MLIR's generic form, however it was spelt."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

from fusewright.errors import Error, Place
from fusewright.frontend.stablehlo.attributes import Attributes, Symbol
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.verifier import in_instruction

RETURNS = ("func.return", "stablehlo.return", "sdy.return")
SIGNATURE_SPANS = "func.spans"  # an attribute: where each parameter and then each result is written, with its own


class Parameter(NamedTuple):
    name: str
    place: Place
    shape: Shape


class Value:
    __slots__ = ("depth", "name", "place", "shape")

    def __init__(self, name: str, shape: Shape, place: Place, depth: int) -> None:
        self.name = name
        self.shape = shape
        self.place = place
        self.depth = depth  # of its region


class Region:
    __slots__ = ("captures", "operations", "parameters", "place")

    def __init__(self, place: Place) -> None:
        self.place = place
        self.parameters: list[Value] = []
        self.operations: list[Operation] = []
        self.captures: dict[Value, None] = {}  # the values from outside that it, or a region inside it, uses


class NamedError(Error):
    """An error that already says which op it is in."""


class Operation:
    __slots__ = (
        "attributes",
        "label",
        "location",
        "model",
        "name",
        "operands",
        "place",
        "regions",
        "results",
        "symbols",
    )

    def __init__(self, name: str, label: str, place: Place, model: Operation | None = None) -> None:
        self.model = model  # an earlier op that differs only in its values, and not in their types
        self.name = name
        self.label = label  # the name of its first result, if it has one
        self.place = place
        self.operands: list[Value] = []
        self.attributes: Attributes = model.attributes if model else Attributes()
        self.regions: list[Region] = model.regions if model else []
        self.results: list[Value] = []
        self.location = ""
        self.symbols: Sequence[Symbol] = ()  # named anywhere inside a function

    @property
    def opcode(self) -> str:
        """Its name as HLO would spell it."""
        return self.name.partition(".")[2].replace("_", "-")

    def as_op(self, name: str, attributes: Attributes) -> Operation:
        """Another op with this one's operands and results."""
        other = copy.copy(self)
        other.name, other.attributes = name, attributes
        return other

    def error(self, cause: str, place: Place | None = None) -> Error:
        place = place or self.place
        return NamedError(in_instruction(cause, self.label, place).cause if self.label else cause, place)
