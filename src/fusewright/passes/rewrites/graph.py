"""Builds computations one instruction at a time, applying the rules and sharing equal instructions on the way."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fusewright.errors import Error, Malformed
from fusewright.ir.graph.dtypes import TOKEN, DType
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import ONE_DEVICE, Devices
from fusewright.ir.graph.ops import infer
from fusewright.ir.graph.ops.traits import STEPS
from fusewright.ir.graph.queries import has_effects, live
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.targets import Target
from fusewright.passes.cost import loops as cost

Tree = Instruction | tuple["Tree", ...]
Rule = Callable[["Graph", Instruction], Tree | None]
Rules = Mapping[str, Sequence[Rule]]

_STAY = frozenset({"parameter", "opt-barrier"})  # neither shared nor hoisted


class Runs(enum.Enum):
    """Whether a loop takes a trip."""

    SURELY = enum.auto()
    PERHAPS = enum.auto()
    SOMETIMES = enum.auto()  # it depends on the trip of the loop around it


class Region:
    """The instructions of one computation while it is built. They may use those of the regions around it."""

    def __init__(self, depth: int, floor: int, runs: Runs = Runs.SURELY) -> None:
        self.depth = depth
        self.floor = floor  # the shallowest region that an instruction may be hoisted to
        self.runs = runs
        self.instructions: list[Instruction] = []
        self.shared: dict[Any, Instruction] = {}
        self.rewritten: dict[Any, Tree] = {}  # what the source's plain ops became here


class Graph:
    def __init__(
        self,
        rules: Rules,
        target: Target,
        origin: Instruction,
        devices: Devices = ONE_DEVICE,
        without: Collection[str] = (),
    ) -> None:
        self._without = without
        self.rules = rules
        self.target = target
        self.devices = devices
        self.is_combiner = False  # or any other function that an op applies
        self.origin = origin  # gives new instructions their name, place and metadata
        self._regions = [Region(0, 0)]
        self.recomputed: dict[Instruction, int] = {}  # invariants that a loop gets a copy of, and not the value
        self.fixed: Collection[Instruction] = ()  # values that are the same at every call of the program
        self._depths: dict[Instruction, int] = {}

    def emit(self, opcode: str, shape: Shape, operands: Sequence[Instruction], attrs: Mapping[str, Any]) -> Tree:
        """The value of an instruction that is known to be valid. One with several results gives a tuple of them."""
        if shape.is_array and not shape.size and opcode not in ("constant", "custom-call"):
            return self.nothing(shape)
        origin = self.origin
        candidate = Instruction(origin.name, opcode, shape, tuple(operands), attrs, origin.place, origin.metadata)
        for rule in self.rules[opcode]:
            if (simpler := rule(self, candidate)) is not None:
                return simpler
        return self.results(self.add(candidate)) if shape.is_tuple else self.add(candidate)

    def make(self, opcode: str, *operands: Instruction, shape: Shape | None = None, **attrs: Any) -> Any:
        """Like `emit`, with the shape inferred and the attributes' defaults filled in."""
        try:
            inferred, filled = infer(opcode, [operand.shape for operand in operands], attrs, shape)
        except Error as error:  # the user's program has been verified, so a rule is at fault
            raise Malformed(f"{error.cause} (in what replaces '{self.origin.name}')") from error
        return self.emit(opcode, inferred, operands, filled)

    def op(self, opcode: str, *operands: Instruction, shape: Shape | None = None, **attrs: Any) -> Instruction:
        result: Instruction = self.make(opcode, *operands, shape=shape, **attrs)
        return result

    def add(self, instruction: Instruction) -> Instruction:
        """Take an instruction as it is, in the outermost loop that can compute it, unless an equal one is there.

        A tuple is only its user's list of operands. No region could capture it, so it goes wherever that user does.
        """
        if instruction.opcode == "tuple":
            self._depths[instruction] = max((self._depths[x] for x in instruction.operands), default=0)
            return instruction
        region = current = self._regions[-1]
        if not (instruction.opcode in _STAY or has_effects(instruction)):
            region = self._regions[self._home(instruction)]
            if "cse" not in self._without:
                given = instruction.operands[0] if instruction.opcode == "while" else instruction
                key = identity(instruction, given.operands)
                for outer in self._regions[: region.depth]:
                    if equal := outer.shared.get(key):
                        return equal
                if (equal := region.shared.setdefault(key, instruction)) is not instruction:
                    return equal
        if region is not current and (ops := cost.ops_to_recompute(instruction, self.recomputed)) is not None:
            self.recomputed[instruction] = ops
        if instruction.opcode in STEPS:
            region.instructions += dict.fromkeys(x for x in instruction.operands if x.opcode == "tuple")
        region.instructions.append(instruction)
        self._depths[instruction] = region.depth
        return instruction

    def plain(self, opcode: str, shape: Shape, operands: Iterable[Instruction] = (), **attrs: Any) -> Instruction:
        """An instruction that no rule has seen and no region holds yet."""
        origin = self.origin
        return Instruction(origin.name, opcode, shape, tuple(operands), attrs, origin.place, origin.metadata)

    def results(self, instruction: Instruction) -> Tree:
        if not instruction.shape.is_tuple:
            return instruction
        return tuple(
            self.results(self.add(self.plain("get-tuple-element", shape, [instruction], index=index)))
            if shape.size
            else self.nothing(shape)
            for index, shape in enumerate(instruction.shape.elements)
        )

    def nothing(self, shape: Shape) -> Instruction:
        """The one value of a token or of an empty array."""
        if shape.dtype is TOKEN:
            return self.add(self.plain("after-all", shape))
        return self.constant(shape.dtype, np.empty(shape.dims))

    def tuple_of(self, elements: Sequence[Instruction]) -> Instruction:
        return self.add(self.plain("tuple", Shape.tuple_of(element.shape for element in elements), elements))

    def constant(self, dtype: DType, value: Any) -> Instruction:
        array = np.asarray(value, dtype.numpy, order="C")
        result = self.emit("constant", Shape(dtype, array.shape), (), {"value": array})
        assert isinstance(result, Instruction)
        return result

    def full(self, shape: Shape, value: Any) -> Instruction:
        return self.broadcast(self.constant(shape.dtype, value), shape.dims, ())

    def broadcast(self, x: Instruction, dims: Sequence[int], dimensions: Iterable[int]) -> Instruction:
        return self.op("broadcast", x, shape=Shape(x.shape.dtype, dims), dimensions=tuple(dimensions))

    def reshape(self, x: Instruction, dims: Iterable[int]) -> Instruction:
        return self.op("reshape", x, shape=Shape(x.shape.dtype, dims))

    def transpose(self, x: Instruction, order: Iterable[int]) -> Instruction:
        return self.op("transpose", x, dimensions=tuple(order))

    def convert(self, x: Instruction, dtype: DType) -> Instruction:
        return x if x.shape.dtype is dtype else self.op("convert", x, shape=Shape(dtype, x.shape.dims))

    def iota(self, dtype: DType, dims: Sequence[int], dimension: int) -> Instruction:
        return self.op("iota", shape=Shape(dtype, dims), iota_dimension=dimension)

    def scalar_function(self, dtypes: Sequence[DType], write: Callable[..., Tree]) -> Computation:
        """A combiner or comparator. `write` takes a new graph and the parameters."""
        inner = Graph(self.rules, self.target, self.origin, without=self._without)
        parameters = [inner.add(inner.plain("parameter", Shape(t), number=n)) for n, t in enumerate(dtypes)]
        return inner.finish(self.origin.name, write(inner, *parameters))

    @contextmanager
    def region(self, repeats: bool, runs: Runs = Runs.SURELY) -> Iterator[Region]:
        """Build the inside of a loop, from which invariants move out, or of a branch."""
        depth = len(self._regions)
        region = Region(depth, self._regions[-1].floor if repeats and "licm" not in self._without else depth, runs)
        self._regions.append(region)
        yield region
        self._regions.pop()

    @property
    def innermost(self) -> Region:
        return self._regions[-1]

    @property
    def is_nested(self) -> bool:
        """Is a loop or a branch being built?"""
        return len(self._regions) > 1

    def is_invariant(self, value: Instruction) -> bool:
        """Is a loop being built, before which something made from this value could be computed?"""
        current = self._regions[-1]
        return max(current.floor, self._depths[value]) < current.depth

    def is_known(self, value: Instruction) -> bool:
        """Could something be made from it once, for all the times that the place being built runs?"""
        return value.opcode == "constant" or value in self.fixed or self.is_invariant(value)

    def chance_of(self, runs: Instruction) -> Runs:
        """For a loop that is about to be built, from the value of its first test."""
        current = self._regions[-1]
        return Runs.SOMETIMES if current.floor < current.depth == self._depths[runs] else Runs.PERHAPS

    def finish(self, name: str, result: Tree) -> Computation:
        root = result if isinstance(result, Instruction) else self.tuple_of(leaves(result))
        instructions = [*self._regions[0].instructions, *([root] if root.opcode == "tuple" else [])]
        return Computation(name, live(instructions, [root]), root)

    def _home(self, instruction: Instruction) -> int:
        current = self._regions[-1]
        if current.floor == current.depth:
            return current.depth
        home = max([current.floor, *map(self._depths.__getitem__, instruction.operands)])
        if home >= current.depth:
            return home
        for region in reversed(self._regions[home + 1 :]) if cost.needs_a_trip(instruction) else ():
            # Rather than in each trip of the outer loop in which the inner one runs, do it once and perhaps in vain.
            is_worth_it = region.runs is Runs.SOMETIMES and home < region.depth - 1 and not cost.may_fail(instruction)
            if region.runs is not Runs.SURELY and not is_worth_it:
                return region.depth
        return home


def leaves(tree: Tree) -> list[Instruction]:
    return [tree] if isinstance(tree, Instruction) else [leaf for element in tree for leaf in leaves(element)]


def nest(shape: Shape, flat: Iterator[Instruction]) -> Tree:
    return tuple(nest(element, flat) for element in shape.elements) if shape.is_tuple else next(flat)


def identity(instruction: Instruction, operands: tuple[Any, ...]) -> Any:
    if instruction.opcode == "constant":
        return instruction.shape, instruction.attrs["value"].tobytes()
    attrs = instruction.attrs
    if attrs.get("to_apply"):  # a dump has a computation of its own for every sum
        attrs = {**attrs, "to_apply": structure(attrs["to_apply"])}
    elif instruction.opcode == "while":
        return instruction.shape, operands, *map(_Written, instruction.called())
    return instruction.opcode, instruction.shape, operands, tuple(attrs.values())


class _Written:
    """A computation that equals any which is written alike. They are read only if all else about two loops is equal."""

    def __init__(self, computation: Computation) -> None:
        self._computation = computation

    def __hash__(self) -> int:
        return len(self._computation.instructions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Written) and structure(self._computation) == structure(other._computation)


def structure(function: Computation) -> Any:
    """Equal for functions that are written alike."""
    numbers = {instruction: n for n, instruction in enumerate(function.instructions)}
    parts = (identity(part, tuple(numbers[operand] for operand in part.operands)) for part in function.instructions)
    return numbers[function.root], *parts
