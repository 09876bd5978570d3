"""Scalar evolution: every value as an expression in the iteration numbers of the loops around it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from fusewright.ir.indexing import ZERO, Index, Var, constant, total
from fusewright.spirv.analysis.control_flow import ControlFlow
from fusewright.spirv.analysis.loops import Loop, LoopNest
from fusewright.spirv.analysis.memory import EVERYTHING, Access, Memory
from fusewright.spirv.analysis.trips import COMPARISONS, MIRRORED, NEGATED, Condition, wrapped
from fusewright.spirv.analysis.values import Values
from fusewright.spirv.analysis.writes import Writes
from fusewright.spirv.module import Id, Instruction

_LARGEST_EXPRESSION = 24  # terms, or instructions followed back to a phi; beyond it a value is just a symbol
_CLAMPS = ("SMin", "SMax", "SClamp", "UMin", "UMax", "UClamp")


class Induction(NamedTuple):
    """A phi whose value is `start + step * k` in iteration k."""

    start: Index
    step: Index


class Trips(NamedTuple):
    """How a counted loop runs. Sibling loops that run equally often have the same `axis`."""

    counter: Instruction  # a phi that the test reads
    step: Index  # of the value that it compares
    axis: Var  # the iteration number
    total: int | None  # the trip count, if it is a constant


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
        self.inductions: dict[Id, Induction] = {}
        self.trips: dict[Loop, Trips] = {}
        self.symbol_levels: dict[Var, int] = {}
        self.factors: dict[Var, tuple[Var, Var]] = {}  # of symbols that stand for products
        self.extents: dict[Var, Index] = {}  # run-time trip counts, by axis

        self._memory, self._declarations = memory, memory.declarations
        self._values, self._nest, self._accesses = values, nest, accesses
        self._writes = Writes(self._declarations, flow, accesses)
        self._expressions: dict[Id, Index] = {}
        self._levels: dict[Id, int] = {}
        self._states: dict[Id, Hashable] = {}  # what, beside its operands, decides a repeatable result
        self._symbols: dict[Hashable, Var] = {}

        # A loop's step and bound may be computed inside it, so its invariants are evaluated before its phis.
        invariants: defaultdict[Loop, list[Instruction]] = defaultdict(list)
        for block in flow.order:
            for instruction in block.instructions:
                if instruction.id and (outermost := self._assign_level(instruction, nest.innermost[block])):
                    invariants[outermost].append(instruction)
        for block in flow.order:
            if (loop := nest.innermost[block]) and block is loop.header:
                for instruction in invariants[loop]:
                    self._evaluate(instruction)
                self._enter(loop)
            for instruction in block.instructions:
                if instruction.id and instruction.id not in self._expressions:
                    self._evaluate(instruction)

    def level(self, value: Id, loop: Loop | None) -> int:
        """The level of a value that is used in `loop`. Once its own loop has ended, it no longer varies with it."""
        level = self._levels.get(value, 0)
        if level == 0 or loop is None:
            return 0
        home = self._home(self._values.definitions[value])
        while home and loop.header not in home:
            home = home.parent
        return min(level, home.depth if home else 0)

    def expression(self, value: Id, loop: Loop | None) -> Index:
        """A value that is used in `loop`. It holds in the loop's body, though perhaps not in the final test."""
        if (known := self._declarations.integer(value)) is not None:
            return constant(known)
        level = self.level(value, loop)
        if value in self._expressions and level == self._levels[value]:
            return self._expressions[value]
        declared = self._declarations.definitions.get(value)
        if declared and declared.op == "OpSpecConstantOp":  # front ends repeat these for each use
            return self._symbol((declared.type, *declared.operands), 0, self._width(value))
        return self._symbol(value, level, self._width(value))

    def subscript(self, value: Id, loop: Loop | None) -> Index | None:
        """An index as a true integer; None if it is likely to rely on overflow."""
        index, width = self.expression(value, loop), self._width(value)
        modest = abs(index.const) < 1 << 30 and all(abs(factor) <= 1 << 20 for factor in index.terms.values())
        return index if _fits(index, width) or (modest and width >= 32) else None

    def _home(self, instruction: Instruction) -> Loop | None:
        return self._nest.innermost[self._values.block[instruction]]

    def _width(self, value: Id) -> int:
        return self._integer_width(value) or 32

    def _integer_width(self, value: Id) -> int | None:
        definition = self._values.definitions.get(value) or self._declarations.definitions.get(value)
        return self._declarations.width(definition.type) if definition else None

    def _symbol(self, key: Hashable, level: int, width: int, within: tuple[int, int] | None = None) -> Index:
        half = 1 << width - 1
        lo, hi = within if within and -half <= within[0] and within[1] < half else (-half, half - 1)
        return self._variable((key, width), level, lo, hi).index

    def _variable(self, key: Hashable, level: int, lo: int, hi: int) -> Var:
        if (key, level) not in self._symbols:
            symbol = self._symbols[key, level] = Var(lo, hi)
            self.symbol_levels[symbol] = level
        return self._symbols[key, level]

    def _assign_level(self, instruction: Instruction, loop: Loop | None) -> Loop | None:
        """Record a result's level, and return the outermost loop around it in which it is invariant."""
        level = loop.depth if loop else 0
        if (found := self._state(instruction, loop)) is not None:
            self._states[instruction.id], level = found
            level = max([level, *(self.level(operand, loop) for operand in instruction.ids())])
        self._levels[instruction.id] = level
        outermost = None
        while loop and loop.depth > level:
            outermost, loop = loop, loop.parent
        return outermost

    def _state(self, instruction: Instruction, loop: Loop | None) -> tuple[Hashable, int] | None:
        """The memory that a result depends on and the level of that; None if the result is not repeatable."""
        accesses = self._accesses[instruction]
        if self._memory.is_pure(instruction) or (instruction.op == "OpLoad" and not accesses):
            return (), 0
        if instruction.op != "OpLoad" or accesses[0].region is EVERYTHING or accesses[0].region.is_coherent:
            return None
        count, writer = self._writes.version(accesses[0], loop)
        return (count, writer), writer.depth if writer else 0

    def _evaluate(self, instruction: Instruction) -> None:
        result, loop = instruction.id, self._home(instruction)
        level, width = self._levels[result], self._width(result)
        if result not in self._states:
            self._expressions[result] = self._symbol(result, level, width)
            return
        operands = [self.expression(each, loop) if type(each) is Id else each for each in instruction.operands]
        within = None
        if self._integer_width(result):
            value = self._arithmetic(instruction, operands, loop)
            if value is not None and len(value.terms) <= _LARGEST_EXPRESSION:
                self._expressions[result] = wrapped(value, width)
                return
            within = self._range(instruction, operands)
        key = (instruction.op, instruction.type, self._states[result], *operands)
        self._expressions[result] = self._symbol(key, level, width, within)

    def _summands(self, instruction: Instruction) -> list[tuple[Id, int]]:
        """An integer result as a sum of multiples of operands; empty if it is not one."""
        integer, width = self._declarations.integer, self._width(instruction.id)
        match instruction.op, instruction.operands:
            case "OpIAdd" | "OpISub" as op, [left, right]:
                return [(left, 1), (right, 1 if op == "OpIAdd" else -1)]
            case "OpSNegate", [operand]:
                return [(operand, -1)]
            case "OpCopyObject" | "OpBitcast", [operand] if self._integer_width(operand) == width:
                return [(operand, 1)]
            case "OpIMul", [left, right] if (factor := integer(right)) is not None:
                return [(left, factor)]
            case "OpIMul", [left, right] if (factor := integer(left)) is not None:
                return [(right, factor)]
            case "OpShiftLeftLogical", [operand, amount] if (bits := integer(amount)) is not None and 0 <= bits < width:
                return [(operand, 1 << bits)]
        return []

    def _arithmetic(self, instruction: Instruction, operands: list[Index], loop: Loop | None) -> Index | None:
        op, width = instruction.op, self._width(instruction.id)
        if summands := self._summands(instruction):
            return total((self.expression(operand, loop), factor) for operand, factor in summands)
        if op == "OpIMul":
            return self._product(operands[0], operands[1], width)
        if op in ("OpSConvert", "OpUConvert"):
            is_exact = _fits(operands[0], self._width(instruction.operands[0]))
            return operands[0] if is_exact and (op == "OpSConvert" or operands[0].lo >= 0) else None
        if op == "OpCompositeExtract" and len(operands) == 2:
            whole = self._values.definitions.get(instruction.operands[0])
            is_built = whole and whole.op == "OpCompositeConstruct"
            if whole and is_built and len(whole.operands) == self._declarations.part_count(whole.type):
                return self.expression(whole.operands[instruction.operands[1]], loop)
        if division := _division(op, operands, width):
            dividend, (divisor, is_remainder) = operands[0], division
            if dividend.lo >= 0 and _fits(dividend, width) and len(dividend.divisions()) < 3:
                return dividend % divisor if is_remainder else dividend // divisor
        return None

    def _range(self, instruction: Instruction, operands: list[Index]) -> tuple[int, int] | None:
        """Bounds on a result that is not arithmetic."""
        op, width = instruction.op, self._width(instruction.id)
        if op == "OpBitwiseAnd" and (masks := [each.hi for each in operands if each.lo >= 0 and _fits(each, width)]):
            return 0, min(masks)
        if (division := _division(op, operands, width)) and division[1]:
            # Vulkan leaves the signed remainder of a negative number undefined, and drivers give either sign.
            return (0 if op == "OpUMod" else 1 - division[0]), division[0] - 1
        imported, name = self._declarations.extended(instruction)
        if imported != "GLSL.std.450" or name not in _CLAMPS:
            return None
        half = 1 << width - 1
        least, greatest = (-half, half - 1) if name[0] == "S" else (0, 2 * half - 1)
        los, his = zip(
            *((each.lo, each.hi) if least <= each.lo and each.hi < half else (least, greatest) for each in operands[2:])
        )
        if name.endswith("Clamp"):
            return min(los[1:]), max(his[1:])
        return (min(los), min(his)) if name.endswith("Min") else (max(los), max(his))

    def _product(self, left: Index, right: Index, width: int) -> Index | None:
        if len(left.terms) * len(right.terms) > _LARGEST_EXPRESSION:
            return None
        parts = [(left, right.const), (right - right.const, left.const)]
        for first, first_factor in left.terms.items():
            for second, second_factor in right.terms.items():
                if not isinstance(first, Var) or not isinstance(second, Var):
                    return None
                corners = [a * b for a in (first.lo, first.hi) for b in (second.lo, second.hi)]
                level = max(self.symbol_levels[first], self.symbol_levels[second])
                product = self._symbol(frozenset((first, second)), level, width, (min(corners), max(corners)))
                self.factors |= dict.fromkeys(product.vars, (first, second))
                parts.append((product, first_factor * second_factor))
        return total(parts)

    def _enter(self, loop: Loop) -> None:
        """Find a loop's induction variables and trips, and express the former by the latter."""
        phis = [phi for phi in loop.header.phis() if self._integer_width(phi.id)]
        for phi in phis:
            incoming = {label: value for value, label in phi.incoming()}
            following = self._linear(incoming.pop(loop.latch.id), loop)
            starts = {self.expression(value, loop.parent) for value in incoming.values()}
            if following and following[0] == {phi.id: 1} and len(starts) == 1:
                self.inductions[phi.id] = Induction(starts.pop(), wrapped(following[1], self._width(phi.id)))
        if trips := self._count(loop):
            self.trips[loop] = trips
        axis = trips.axis if trips else self._variable(loop, loop.depth, 0, 1 << 64)
        for phi in phis:
            if induction := self.inductions.get(phi.id):
                width = self._width(phi.id)
                if (travelled := self._product(axis.index, induction.step, width)) is not None:
                    self._expressions[phi.id] = wrapped(induction.start + travelled, width)

    def _linear(self, value: Id, loop: Loop) -> tuple[Counter[Id], Index] | None:
        """A value as multiples of the loop's phis, plus an invariant."""
        phis: Counter[Id] = Counter()
        invariant = ZERO
        pending = [(value, 1)]
        for _ in range(_LARGEST_EXPRESSION):
            if not pending:
                return phis, invariant
            value, scale = pending.pop()
            if self.level(value, loop) < loop.depth:
                invariant += self.expression(value, loop) * scale
                continue
            definition = self._values.definitions[value]
            if definition.op == "OpPhi" and self._values.block[definition] is loop.header:
                phis[value] += scale
            elif summands := self._summands(definition):
                pending += [(operand, scale * factor) for operand, factor in summands]
            else:
                break
        return None

    def _count(self, loop: Loop) -> Trips | None:
        found = self._condition(loop)
        if found is None:
            return None
        counter, condition = found
        passes, is_exact = condition.passes()
        iterations = passes + (not loop.head)  # a loop that tests last runs once more
        key = (passes if is_exact else condition, bool(loop.head))
        axis = self._variable(key, loop.depth, 0, max(iterations - 1, 0))
        if loop.head and not is_exact and (distance := condition.distance()) is not None:
            self.extents[axis] = distance
        return Trips(counter, condition.step, axis, iterations if is_exact else None)

    def _condition(self, loop: Loop) -> tuple[Instruction, Condition] | None:
        if loop.test is None or loop.test.terminator.op != "OpBranchConditional":
            return None
        decision, if_true, *_ = loop.test.terminator.operands
        negated = if_true == loop.merge.id
        comparison = self._values.definitions.get(decision)
        while comparison and comparison.op == "OpLogicalNot" and comparison.id in self._levels:
            comparison, negated = self._values.definitions.get(comparison.operands[0]), not negated
        if comparison is None or comparison.op not in COMPARISONS:
            return None
        relation, signed = COMPARISONS[comparison.op]
        relation = NEGATED[relation] if negated else relation
        moving, bound = comparison.operands
        if self.level(bound, loop) == loop.depth:
            moving, bound, relation = bound, moving, MIRRORED[relation]
        linear = self._linear(moving, loop)
        if self.level(bound, loop) == loop.depth or not linear or not linear[0]:
            return None
        phis, offset = linear
        if any(phi not in self.inductions for phi in phis):
            return None
        width = self._width(moving)
        start = wrapped(total((self.inductions[phi].start, factor) for phi, factor in phis.items()) + offset, width)
        step = wrapped(total((self.inductions[phi].step, factor) for phi, factor in phis.items()), width)
        condition = Condition(start, step, relation, self.expression(bound, loop), signed, width)
        return self._values.definitions[next(iter(phis))], condition.strict()


def _fits(value: Index, width: int) -> bool:
    return -(1 << width - 1) <= value.lo and value.hi < 1 << width - 1


def _division(op: str, operands: list[Index], width: int) -> tuple[int, bool] | None:
    """The positive constant that an operation divides a natural number by, and whether it gives the remainder."""
    if len(operands) != 2 or not isinstance(operands[1], Index) or operands[1].terms:
        return None
    by = operands[1].const
    if op in ("OpShiftRightLogical", "OpShiftRightArithmetic") and 0 <= by < width - 1:
        return 1 << by, False
    if op == "OpBitwiseAnd" and by >= 0 and by & by + 1 == 0:
        return by + 1, True
    if op in ("OpUDiv", "OpSDiv", "OpUMod", "OpSMod", "OpSRem") and by > 0:
        return by, not op.endswith("Div")
    return None
