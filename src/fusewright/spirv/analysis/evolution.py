"""Scalar evolution: every value as an expression in the iteration numbers of the loops around it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from fusewright.ir.indexing import Index, constant, total
from fusewright.spirv.analysis import arithmetic
from fusewright.spirv.analysis.control_flow import ControlFlow
from fusewright.spirv.analysis.loops import Loop, LoopNest
from fusewright.spirv.analysis.memory import Access, Memory
from fusewright.spirv.analysis.symbols import MOST_TERMS, Symbols, fits, wrapped
from fusewright.spirv.analysis.values import Values
from fusewright.spirv.analysis.writes import Writes
from fusewright.spirv.module import Id, Instruction
from fusewright.spirv.opcodes import ACCESS_CHAINS

EXACT = 64  # the bits of a subscript whose expression is its very value


class Subscript(NamedTuple):
    """An index that is known in its lowest `bits`."""

    value: Index
    bits: int


class State(NamedTuple):
    """What decides a repeatable result, beside its operands."""

    versions: tuple[Hashable, ...]  # of the memory that it reads
    level: int  # of that memory


_STATELESS = State((), 0)


class Evolution:
    """Expressions equal their values modulo 2**width, and are exact wherever their range fits the type.

    What is not arithmetic becomes a symbol, and equal operations on equal operands get the same one. The *level* of
    a value or symbol is the depth of the innermost loop in whose iterations it may vary; 0 if there is none.
    """

    def __init__(
        self,
        memory: Memory,
        flow: ControlFlow,
        values: Values,
        nest: LoopNest,
        accesses: Mapping[Instruction, list[Access]],
    ) -> None:
        self.declarations, self.values = memory.declarations, values
        self.symbols = Symbols()
        self.states: dict[Id, State] = {}  # of the results that are repeatable

        self._memory, self._flow, self._nest, self._accesses = memory, flow, nest, accesses
        self._writes = Writes(self.declarations, flow, accesses)
        self._expressions: dict[Id, Index] = {}
        self._levels: dict[Id, int] = {}
        self._paths: dict[Index, tuple[Hashable, ...]] = {}  # of access chains, and of what constant memory holds

    def evaluate(self, inductions: Callable[[Loop], Mapping[Id, Index]]) -> None:
        """Work out every value. `inductions` gives a loop's counters, once its invariants are known."""
        flow, nest = self._flow, self._nest
        # A loop's step and bound may be computed inside it, so its invariants are evaluated before its phis.
        invariants: defaultdict[Loop, list[Instruction]] = defaultdict(list)
        for block in flow.order:
            for instruction in block.instructions:
                if instruction.id and (outermost := self._assign_level(instruction, nest.innermost[block])):
                    invariants[outermost].append(instruction)
        for block in flow.order:
            if (loop := nest.innermost[block]) and block is loop.header:
                for instruction in invariants[loop]:
                    self._evaluate(instruction, self._home(instruction))
                self._expressions |= inductions(loop)
            for instruction in block.instructions:
                if instruction.id and instruction.id not in self._expressions:
                    self._evaluate(instruction, loop)

    def level(self, value: Id, loop: Loop | None) -> int:
        """The level of a value that is used in `loop`. Once its own loop has ended, it no longer varies with it."""
        level = self._levels.get(value, 0)
        if level == 0 or loop is None:
            return 0
        home = self._home(self.values.definitions[value])
        while home and loop.header not in home:
            home = home.parent
        return min(level, home.depth if home else 0)

    def expression(self, value: Id, loop: Loop | None) -> Index:
        """A value that is used in `loop`. It holds in the loop's body, though perhaps not in the final test."""
        if (known := self.declarations.integer(value)) is not None:
            return constant(known)
        if value not in self._expressions and value in self.declarations.definitions:
            self._evaluate_constant(value)
        level, known_as = self.level(value, loop), self._expressions.get(value)
        if known_as is not None and level == self._levels.get(value, 0):
            return known_as
        size = 0 if known_as is None else self.symbols.size(known_as)
        return self.symbols.value(value, level, self.width(value) or 32, size=size)

    def subscript(self, value: Id, loop: Loop | None) -> Subscript | None:
        """An index; None if it has so few bits that it may well be meant to wrap around."""
        index, width = self.expression(value, loop), self.width(value) or 32
        if fits(index, width):
            return Subscript(index, EXACT)
        if width < 32:
            return None
        carries: Mapping[Any, int] = self.symbols.carries
        bits = min((carries[atom] for atom in index.terms if atom in carries), default=width)
        return Subscript(Index({a: f for a, f in index.terms.items() if a not in carries}, index.const), bits)

    def can_move_up(self, instruction: Instruction, earlier: Instruction) -> bool:
        """Whether, given its operands, it would give the same result at an earlier place in the same loop."""
        writes, accesses = self._writes, self._accesses[instruction]
        return instruction.id in self.states and all(
            writes.version(access, None) == writes.version(access._replace(instruction=earlier), None)
            for access in accesses
        )

    def width(self, value: Id) -> int | None:
        """The bits of a scalar integer; None for any other value."""
        definition = self.values.definitions.get(value) or self.declarations.definitions.get(value)
        return self.declarations.width(definition.type) if definition else None

    def summands(self, instruction: Instruction) -> list[tuple[Id, int]]:
        """An integer result as a sum of multiples of operands; empty if it is not one."""
        operands, width = instruction.ids(), self.width(instruction.id)
        if width is None or not operands or self.width(operands[0]) != width:
            return []
        factors = arithmetic.multiples(instruction.op, [*map(self.declarations.integer, operands)], width)
        return [(operand, factor) for operand, factor in zip(operands, factors) if factor]

    def _home(self, instruction: Instruction) -> Loop | None:
        return self._nest.innermost[self.values.block[instruction]]

    def _assign_level(self, instruction: Instruction, loop: Loop | None) -> Loop | None:
        """Record a result's level, and return the outermost loop around it in which it is invariant."""
        level = loop.depth if loop else 0
        if (state := self._state(instruction, loop)) is not None:
            self.states[instruction.id] = state
            level = max([state.level, *(self.level(operand, loop) for operand in instruction.ids())])
        self._levels[instruction.id] = level
        outermost = None
        while loop and loop.depth > level:
            outermost, loop = loop, loop.parent
        return outermost

    def _state(self, instruction: Instruction, loop: Loop | None) -> State | None:
        if self._memory.is_pure(instruction):
            return _STATELESS
        accesses = self._accesses[instruction]
        if instruction.op not in ("OpLoad", "OpFunctionCall"):
            return None
        if any(access.writes or access.region.is_coherent for access in accesses):
            return None
        versions = tuple(self._writes.version(access, loop) for access in accesses)
        return State(versions, max((writer.depth for _, writer in versions if writer), default=0))

    def _evaluate_constant(self, value: Id) -> None:
        """Evaluate a global and those that it is made of. Front ends repeat them for each use."""
        declarations, pending = self.declarations, [value]
        while pending:
            result = pending[-1]
            if operation := declarations.operation(result):
                if missing := [each for each in operation.ids() if each not in self._expressions]:
                    pending += missing
                    continue
                self.states[result] = _STATELESS
                self._evaluate(operation, None)
            elif (known := declarations.integer(result)) is not None:
                self._expressions[result] = constant(known)
            else:
                key, default = declarations.identity(result), declarations.default(result)
                self._expressions[result] = self.symbols.value(key, 0, self.width(result) or 32, size=abs(default))
            pending.pop()

    def _evaluate(self, instruction: Instruction, loop: Loop | None) -> None:
        result = instruction.id
        level, width = self._levels.get(result, 0), self.width(result)
        if instruction.op == "OpPhi":
            self._expressions[result] = self._join(instruction, loop)
            return
        if result not in self.states:
            self._expressions[result] = self.symbols.value(result, level, width or 32)
            return
        operands = [self.expression(each, loop) if type(each) is Id else each for each in instruction.operands]
        value = self._copied(instruction, loop)
        if value is None and width:
            value = self._arithmetic(instruction, operands, loop, width)
        if value is not None and len(value.terms) <= MOST_TERMS:
            self._expressions[result] = wrapped(value, width) if width else value
            return
        within, size = None, 0
        if width:
            integers = [index for each, index in zip(instruction.operands, operands) if self._is_integer(each)]
            size = max(map(self.symbols.size, integers), default=0)
            imported, name = self.declarations.extended(instruction)
            if imported == "GLSL.std.450":
                within = arithmetic.bounds(name, operands[2:], width)
            elif all(isinstance(operand, Index) for operand in operands):
                within = arithmetic.bounds(instruction.op, operands, width)
        path = self._path(instruction, operands)
        # An integer's signedness is in the operations on it, and not in its type.
        kind = width or (instruction.type, self.declarations.precision(result))
        key = path or (instruction.op, kind, self.states[result], *operands)
        self._expressions[result] = symbol = self.symbols.value(key, level, width or 32, within, size)
        if path:
            self._paths[symbol] = path

    def _is_integer(self, operand: object) -> bool:
        return type(operand) is Id and self.width(operand) is not None

    def _join(self, phi: Instruction, loop: Loop | None) -> Index:
        """A phi that is no induction variable."""
        level, width = self._levels[phi.id], self.width(phi.id)
        choices = [self.expression(value, loop) for value in phi.choices()] if width else []
        size = max(map(self.symbols.size, choices), default=0)
        is_plain = bool(choices) and not (loop and self.values.block[phi] is loop.header)
        if is_plain and len(set(choices)) == 1:
            return choices[0]
        within = arithmetic.bounds(phi.op, choices, width) if width and is_plain else None
        return self.symbols.value(phi.id, level, width or 32, within, size)

    def _path(self, instruction: Instruction, operands: list[Any]) -> tuple[Hashable, ...] | None:
        """A key that is the same however an address, or a value in constant memory, is reached step by step."""
        if instruction.op in ACCESS_CHAINS:
            base, *indices = operands
            return *self._paths.get(base, ("address", base)), *indices
        if instruction.op == "OpLoad" and not self._accesses[instruction]:
            return "contents", *self._paths.get(operands[0], ("address", operands[0]))
        if instruction.op == "OpCompositeExtract" and operands[0] in self._paths:
            return *self._paths[operands[0]], *map(constant, operands[1:])
        return None

    def _copied(self, instruction: Instruction, loop: Loop | None) -> Index | None:
        """The result of a copy, or of taking from a composite what was put into it."""
        if instruction.op in ("OpCopyObject", "OpCopyLogical"):
            return self.expression(instruction.operands[0], loop)
        if instruction.op != "OpCompositeExtract":
            return None
        value, path = self.values.trace_part(self.declarations, instruction.operands[0], instruction.operands[1:])
        return None if path else self.expression(value, loop)

    def _arithmetic(self, instruction: Instruction, operands: list[Any], loop: Loop | None, width: int) -> Index | None:
        op = instruction.op
        if summands := self.summands(instruction):
            return total((self.expression(operand, loop), factor) for operand, factor in summands)
        if op == "OpSelect" and operands[1] == operands[2]:
            return self.expression(instruction.operands[1], loop)
        if not all(map(self._is_integer, instruction.operands)):
            return None
        if op == "OpIMul":
            return self.symbols.product(operands[0], operands[1], width)
        if op == "OpBitwiseOr":
            return arithmetic.disjoint_sum(operands)
        if op in ("OpSConvert", "OpUConvert"):
            source = self.width(instruction.operands[0]) or 32
            is_exact = fits(operands[0], source) and (op == "OpSConvert" or operands[0].lo >= 0)
            return operands[0] if is_exact or width < source else None
        return arithmetic.divide(self.symbols, op, operands, width)
