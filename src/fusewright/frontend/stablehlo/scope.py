"""Turns the ops of one region into instructions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fusewright.errors import Error
from fusewright.frontend.sharding import DeclaredMesh
from fusewright.frontend.stablehlo.attributes import Symbol
from fusewright.frontend.stablehlo.folding import fold
from fusewright.frontend.stablehlo.locations import Locations
from fusewright.frontend.stablehlo.tree import RETURNS, NamedError, Operation, Region, Value
from fusewright.frontend.stablehlo.types import all_fit, fits, is_symbolic, spell, spell_all
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops import infer
from fusewright.ir.graph.ops.traits import EFFECTFUL
from fusewright.ir.graph.scanner import quote
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer, Tensor

Made = Instruction | Tensor


class Rule(NamedTuple):
    """`write` takes a scope, the op and its operands as tensors. Its errors read on from the op's name."""

    write: Callable[..., Made | Sequence[Made]]  # one instruction stands for several results as a tuple of them
    operands: int | None  # None for any number, and so for the others
    regions: int | None
    results: int | None


RULES: dict[str, Rule] = {}


def rule(
    names: str, operands: int | None = None, regions: int | None = 0, results: int | None = 1
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A name with no dialect is StableHLO's."""

    def register(write: Callable[..., Any]) -> Callable[..., Any]:
        for name in names.split():
            RULES[name if "." in name else f"stablehlo.{name}"] = Rule(write, operands, regions, results)
        return write

    return register


class _Expansion(NamedTuple):
    """What an op became."""

    operands: list[Instruction]
    made: list[Instruction]
    results: list[Instruction]

    def is_general(self) -> bool:
        """Whether it holds for other operands of these shapes. One that it does not use may have given it a size."""
        used = {operand for each in self.made for operand in each.operands}.union(self.results).difference(self.made)
        return len(used) == len(self.operands) and used == set(self.operands)


class Program:
    """What the scopes of one module share."""

    def __init__(self, locations: Locations, meshes: Mapping[str, DeclaredMesh], is_symbolic: bool) -> None:
        self.locations = locations
        self.meshes = meshes
        self.is_symbolic = is_symbolic  # then sizes are worked out on the way, as constants
        self.count = 0
        self.expansions: dict[Operation, _Expansion] = {}  # by the model of the ops that may copy one

    def function(self, symbol: Symbol, arguments: Sequence[Instruction] | None = None) -> Computation:
        """With symbolic sizes, its version for those arguments."""
        raise NotImplementedError

    @property
    def is_sharded(self) -> bool:
        return any(size > 1 for mesh in self.meshes.values() for size in mesh.axes.values())


class _RuleError(Error):
    """From the op table, and so about an HLO op."""


def _inferred(opcode: str, operands: Sequence[Instruction], attrs: Mapping[str, Any]) -> Shape:
    try:
        return infer(opcode, [operand.shape for operand in operands], attrs)[0]
    except Error as error:
        raise _RuleError(error.cause) from None


class Scope(Composer):
    def __init__(self, program: Program, origin: Instruction) -> None:
        super().__init__(origin)
        self.program = program
        self.values: dict[Value, Instruction] = {}
        self._copies: dict[Instruction, Instruction] = {}

    def add(self, opcode: str, *operands: Instruction, shape: Shape | None = None, **attrs: Any) -> Instruction:
        if self.program.is_symbolic and shape is not None and is_symbolic(shape):
            raise Error(f"has the type {spell(shape)}, whose sizes cannot be worked out from the arguments' sizes")
        try:
            made = super().add(opcode, *operands, shape=shape, **attrs)
        except Error as error:
            raise _RuleError(error.cause) from None
        if self.program.is_symbolic and (value := fold(made)) is not None:
            if opcode != "call":  # which may have effects
                self.instructions.pop()
            return super().add("constant", shape=made.shape, value=value)
        return made

    def emit(
        self, opcode: str, op: Operation, *operands: Tensor, dims: Sequence[int] | None = None, **attrs: Any
    ) -> Instruction:
        """The instruction that is the op itself, with the type that the text gives its results.

        Where that has symbolic sizes they are inferred, or are `dims` for an op whose operands do not give them.
        """
        shapes = [result.shape for result in op.results]
        shape = shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes)
        nodes = [operand.node for operand in operands]
        if self.program.is_symbolic and is_symbolic(shape):
            if not shape.is_array:
                return self.add(opcode, *nodes, **attrs)
            shape = Shape(shape.dtype, _inferred(opcode, nodes, attrs).dims if dims is None else dims)
        return self.add(opcode, *nodes, shape=shape, **attrs)

    def mark(self, target: str, operands: Sequence[Instruction], shape: Shape, shardings: str) -> Instruction:
        """The custom call with which HLO says how arrays are sharded."""
        call = self.add("custom-call", *operands, shape=shape, custom_call_target=target)
        call.annotations = {"frontend_attributes": f"{{shardings={quote(shardings)}}}"}
        return call

    def inner(self) -> Scope:
        return Scope(self.program, self.origin)

    def finish(self, results: Sequence[Instruction], name: str = "", as_tuple: bool = False) -> Computation:
        root = results[0] if len(results) == 1 and not as_tuple else self.add("tuple", *results)
        self.program.count += 1
        return Computation(name or f"region.{self.program.count}", self.instructions, root)

    def parameters(self, region: Region, shapes: Sequence[Shape] | None = None) -> list[Instruction]:
        shapes = [value.shape for value in region.parameters] if shapes is None else shapes
        made = [self.add("parameter", shape=shape, number=n) for n, shape in enumerate(shapes)]
        for parameter, value in zip(made, region.parameters):
            parameter.name, parameter.place = value.name[1:], value.place
        return made

    def closed(self, region: Region) -> Computation:
        """A combiner or comparator. HLO gives those nothing but their parameters, so what they capture is copied."""
        inner = self.inner()
        parameters = inner.parameters(region)
        for value in region.captures:
            inner.copy_in(value, self.values[value])
        return inner.finish(inner.run(region, parameters))

    def copy_in(self, value: Value, outer: Instruction) -> None:
        """Gives a value from outside this region, which must follow from constants alone, instructions in it."""
        pending = [outer]
        while pending:
            each = pending[-1]
            if each.opcode in ("parameter", "rng") or each.opcode in EFFECTFUL:
                raise Error(
                    f"has a region that uses '{value.name}' from outside it, which is supported only for constants"
                )
            if missing := [operand for operand in each.operands if operand not in self._copies]:
                pending += missing
            elif pending.pop() not in self._copies:
                operands = tuple(self._copies[operand] for operand in each.operands)
                copy = Instruction(each.name, each.opcode, each.shape, operands, each.attrs, each.place, each.metadata)
                self._copies[each] = copy
                self.instructions.append(copy)
        self.values[value] = self._copies[outer]

    def run(self, region: Region, arguments: Sequence[Instruction]) -> list[Instruction]:
        """Adds a region's ops here, and returns what it returns."""
        given, taken = (tuple(each.shape.logical() for each in side) for side in (arguments, region.parameters))
        if not all_fit(given, taken):
            raise Error(f"gives {spell_all(given)} to a region that takes {spell_all(taken)}", region.place)
        if not region.operations or region.operations[-1].name not in RETURNS:
            raise Error("has a region that does not end with a return", region.place)
        self.values.update(zip(region.parameters, arguments))
        *body, last = region.operations
        origin = self.origin
        for op in body:
            self._name_after(op)
            try:
                self.values.update(zip(op.results, self._expand(op, [self.values[each] for each in op.operands])))
            except NamedError:
                raise
            except _RuleError as error:
                opcode, _, rest = error.cause.partition(" ")
                raise op.error(f"{op.name} {rest}" if opcode == op.opcode else f"in {op.name}: {error.cause}") from None
            except Error as error:
                raise op.error(f"{op.name} {error.cause}", error.place) from None
        self.origin = origin
        return [self.values[operand] for operand in last.operands]

    def _expand(self, op: Operation, operands: list[Instruction]) -> list[Instruction]:
        known = self.program.expansions.get(op.model) if op.model else None
        if known and [each.shape for each in operands] == [each.shape for each in known.operands]:
            copies, origin = dict(zip(known.operands, operands)), self.origin
            for each in known.made:
                taken = tuple([copies[operand] for operand in each.operands])
                copies[each] = copy = Instruction(
                    origin.name, each.opcode, each.shape, taken, each.attrs, origin.place, origin.metadata
                )
                copy.annotations = each.annotations
                self.instructions.append(copy)
            return [copies[each] for each in known.results]
        first = len(self.instructions)
        results = self.apply(op, [Tensor(self, operand) for operand in operands])
        op.attributes.check_all_read()
        if op.model and not self.program.is_symbolic:
            expansion = _Expansion(operands, self.instructions[first:], results)
            if expansion.is_general():
                self.program.expansions[op.model] = expansion
        return results

    def _name_after(self, op: Operation) -> None:
        name = op.label[1:]
        if not name[:1].isalpha():
            name = f"{op.opcode}.{name}".rstrip(".")
        metadata = self.program.locations.metadata(op.location) if op.location else None
        self.origin = Instruction(name, op.name, self.origin.shape, (), {}, op.place, metadata or None)

    def apply(self, op: Operation, operands: Sequence[Tensor]) -> list[Instruction]:
        """The op's results."""
        name = op.name
        if name not in RULES:
            raise Error("must be the last op of its region" if name in RETURNS else "cannot stand inside a function")
        write, *counts = RULES[name]
        given = len(operands), len(op.regions), len(op.results)
        for what, needed, count in zip(("operand", "region", "result"), counts, given):
            if needed is not None and needed != count:
                raise Error(f"needs {needed} {what}{'s' * (needed != 1)}, but has {count}")
        made = write(self, op, *operands)
        if isinstance(made, Instruction) and len(op.results) != 1 and made.shape.is_tuple:
            made = self.elements(made)
        results = [
            each.node if isinstance(each, Tensor) else each for each in ([made] if isinstance(made, Made) else made)
        ]
        if len(results) != len(op.results):
            raise Error(f"gives {len(results)} results, but is declared with {len(op.results)}")
        for result, value in zip(results, op.results):
            if not fits(result.shape, value.shape):
                raise Error(f"gives {spell(result.shape)}, but is declared as {spell(value.shape)}")
        return results
