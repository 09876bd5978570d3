"""Runs one invocation of a module whose values are 32-bit integers, over arrays with no ends."""

import operator
import zlib

from fusewright.spirv.grammar import OPCODES

BINARY = {
    "OpIAdd": operator.add,
    "OpISub": operator.sub,
    "OpIMul": operator.mul,
    "OpSDiv": lambda x, y: int(x / y),
    "OpSMod": operator.mod,
    "OpBitwiseAnd": operator.and_,
    "OpBitwiseXor": operator.xor,
    "OpShiftLeftLogical": operator.lshift,
    "OpShiftRightLogical": lambda x, y: x % 2**32 >> y,
    "OpSLessThan": operator.lt,
    "OpSLessThanEqual": operator.le,
    "OpSGreaterThan": operator.gt,
    "OpSGreaterThanEqual": operator.ge,
    "OpIEqual": operator.eq,
    "OpINotEqual": operator.ne,
    "OpLogicalAnd": operator.and_,
}
EXTENDED = {39: min, 42: max}
MOST_BLOCKS = 200_000


def signed(value):
    return (value + 2**31) % 2**32 - 2**31


class Memory(dict):
    """Cells by variable and subscripts. One that was never written holds a small number that depends on its place."""

    def __missing__(self, place):
        return zlib.crc32(repr(place).encode()) % 19 - 9


def run(module, n=0, aliases=None):
    """The final memory, but for small locals. `aliases` maps a buffer to the one that it views, and an offset."""
    return Machine(module, n, aliases or {}).run()


class Machine:
    def __init__(self, module, n, aliases):
        self.functions = {function.id: function for function in module.functions}
        self.aliases = aliases
        self.memory = Memory()
        self.constants = {}
        self.blocks_run = 0
        self.vector = None
        names = dict(each.operands for each in module.globals if each.op == "OpName")
        for each in module.globals:
            if each.op == "OpTypeVector":
                self.vector = each.id
            elif each.op == "OpUndef" and each.type == self.vector:
                self.constants[each.id] = (0, 0)
            elif each.op in ("OpConstant", "OpSpecConstant", "OpUndef", "OpConstantFalse", "OpConstantTrue"):
                self.constants[each.id] = signed(sum(each.operands)) + (each.op == "OpConstantTrue")
            elif each.op == "OpSpecConstantOp":
                operation = OPCODES.by_value[each.operands[0]].name
                self.constants[each.id] = signed(BINARY[operation](*map(self.constants.get, each.operands[1:])))
            elif each.op == "OpVariable":
                self.constants[each.id] = (names.get(each.id, "n"),)
        self.memory["n", 0] = n

    def run(self):
        self.call(next(iter(self.functions.values())), [])
        return {place: value for place, value in self.memory.items() if self.lasts(place) and self.differs(place)}

    def lasts(self, place):
        """Buffers, tables and globals, which have names or two subscripts."""
        return isinstance(place[0], str) or len(place) > 2

    def differs(self, place):
        return self.memory[place] != self.memory.__missing__(place)

    def call(self, function, arguments):
        values = self.constants | {each.id: argument for each, argument in zip(function.parameters, arguments)}
        blocks = {block.id: block for block in function.blocks}
        previous, block = None, function.blocks[0]
        while True:
            self.blocks_run += 1
            assert self.blocks_run < MOST_BLOCKS, "the shader does not end"
            values |= {phi.id: values[v] for phi in block.phis() for v, label in phi.incoming() if label == previous}
            for instruction in block.statements():
                values[instruction.id] = self.execute(instruction, values)
            previous, op, operands = block.id, block.terminator.op, block.terminator.operands
            if op in ("OpReturn", "OpReturnValue"):
                return values[operands[0]] if operands else None
            if op == "OpBranchConditional":
                block = blocks[operands[1] if values[operands[0]] else operands[2]]
            else:
                assert op == "OpBranch" or (op == "OpSwitch" and len(operands) == 2)
                block = blocks[operands[-1]]

    def execute(self, instruction, values):
        match instruction.op, instruction.operands:
            case op, [left, right] if op in BINARY:
                return signed(BINARY[op](values[left], values[right]))
            case "OpExtInst", [_, member, *operands]:
                return EXTENDED[member](*map(values.get, operands)) if member in EXTENDED else None
            case "OpLogicalNot", [operand]:
                return not values[operand]
            case "OpSelect", [condition, if_true, if_false]:
                return values[if_true if values[condition] else if_false]
            case "OpCompositeConstruct", parts:
                return tuple(values[part] for part in parts)
            case "OpCompositeExtract", [whole, position]:
                return values[whole][position]
            case "OpCompositeInsert", [part, whole, position]:
                return tuple(values[part] if place == position else each for place, each in enumerate(values[whole]))
            case "OpCopyObject", [operand]:
                return values[operand]
            case "OpVariable", _:
                return (instruction.id,)
            case "OpAccessChain", [base, *indices]:
                name, *path = *values[base], *(values[index] for index in indices)
                name, offset = self.aliases.get(name, (name, 0))
                return (name, *path[:-1], path[-1] + offset)
            case "OpLoad", [pointer]:
                return self.memory[values[pointer]]
            case "OpStore", [pointer, value]:
                self.memory[values[pointer]] = values[value]
            case "OpAtomicIAdd", [pointer, _, _, amount]:
                old = self.memory[values[pointer]]
                self.memory[values[pointer]] = signed(old + values[amount])
                return old
            case "OpFunctionCall", [callee, *arguments]:
                return self.call(self.functions[callee], [values[argument] for argument in arguments])
            case op, _:
                assert op == "OpControlBarrier", f"cannot run {instruction}"
        return None
