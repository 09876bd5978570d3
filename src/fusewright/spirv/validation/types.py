"""Operand and result types of the common instructions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple, NoReturn

from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.grammar import OPCODES, enumerant, family
from fusewright.spirv.module import NO_ID, Function, Id, Instruction
from fusewright.spirv.opcodes import INTEGER_COMPARISONS, VARIABLES

_SCALARS = {"OpTypeInt": "integer", "OpTypeFloat": "float", "OpTypeBool": "boolean"}
_CHECKED_TYPES = {
    *_SCALARS,
    *("OpTypeVoid", "OpTypeVector", "OpTypeMatrix", "OpTypeArray", "OpTypeRuntimeArray", "OpTypeStruct"),
    *("OpTypePointer", "OpTypeFunction", "OpTypeImage", "OpTypeSampler", "OpTypeSampledImage"),
}
_VALUE_FAMILIES = ("Arithmetic", "Atomic", "Barrier", "Bit", "Composite", "Conversion", "Derivative", "Image", "Memory")
# Opcodes whose leading ids are all values, and never types, labels or functions.
_ON_VALUES = {
    entry.name
    for entry in OPCODES.by_name.values()
    if entry.family in (*_VALUE_FAMILIES, "Relational_and_Logical") and not entry.is_extension
}


class Numeric(NamedTuple):
    """A scalar or vector type, but for its signedness."""

    kind: str
    width: int
    lanes: int


class _Unknowable(Exception):
    """An instruction involves an extension's type or value, whose rules are not known."""


def check_types(declarations: Declarations, definitions: Mapping[Id, Instruction], relaxed: bool) -> None:
    module = declarations.module
    checker = _Checker(declarations, definitions, relaxed)
    preamble = [each for each in module.globals if not each.id]  # it may refer to anything, so it is checked last
    for instruction in (*(each for each in module.globals if each.id), *preamble):
        checker.check(instruction)
    for function in module.functions:
        checker.function = function
        checker.check(function.definition)
    for function in module.functions:
        checker.function = function
        for block in function.blocks:
            for instruction in block.instructions:
                checker.check(instruction)


class _Checker:
    def __init__(self, declarations: Declarations, definitions: Mapping[Id, Instruction], relaxed: bool) -> None:
        self.declarations = declarations
        self.definitions = definitions
        self.relaxed = relaxed
        self.function: Function | None = None
        self.instruction = Instruction("OpNop")

    @property
    def result(self) -> Id:
        return self.instruction.type

    def check(self, instruction: Instruction) -> None:
        self.instruction = instruction
        try:
            if instruction.type:
                self.declaration(instruction.type)
            if instruction.op in _ON_VALUES:
                for operand in takewhile(lambda each: type(each) is Id, instruction.operands):
                    self.type_of(operand)
            if instruction.op in _RULES and instruction.is_understood:
                _RULES[instruction.op](self, *instruction.operands)
        except _Unknowable:
            pass

    def fail(self, cause: str) -> NoReturn:
        raise self.declarations.module.error(f"{self.instruction}: {cause}", self.instruction.origin)

    def require(self, holds: object, cause: str) -> None:
        if not holds:
            self.fail(cause)

    def definition(self, result: Id) -> Instruction:
        if result not in self.definitions:
            raise _Unknowable
        return self.definitions[result]

    def declaration(self, type_id: Id) -> Instruction:
        declaration = self.definition(type_id)
        if not declaration.op.startswith("OpType"):
            self.fail(f"{type_id} is not a type")
        if declaration.op not in _CHECKED_TYPES or not declaration.is_understood:
            raise _Unknowable
        return declaration

    def type_of(self, value: Id) -> Id:
        definition = self.definition(value)
        if not definition.type or definition.op == "OpFunction":
            self.fail(f"{value} is not a value, but an {definition.op}")
        return definition.type

    def has_type(self, value: Id, wanted: Id) -> None:
        if (actual := self.type_of(value)) != wanted:
            self.fail(f"{value} has type {actual}, but type {wanted} is needed")

    def may_be_given(self, value: Id, wanted: Id) -> None:
        """A value that is stored or passed."""
        if not (self.relaxed and self.is_alike(self.type_of(value), wanted)):
            self.has_type(value, wanted)

    def is_alike(self, first: Id, second: Id) -> bool:
        """Whether two types differ only in their layouts and storage classes."""
        pending, seen = [(first, second)], set()
        while pending:
            if (pair := pending.pop()) not in seen and pair[0] != pair[1]:
                seen.add(pair)
                left, right = map(self.definition, pair)
                is_aggregate = left.op in ("OpTypeStruct", "OpTypeArray", "OpTypeRuntimeArray", "OpTypePointer")
                if not is_aggregate or left.op != right.op or len(left.operands) != len(right.operands):
                    return False
                pending += zip(left.ids(), right.ids())
        return True

    def allows(self, *capabilities: str) -> bool:
        """Whether the module has one of these capabilities, or one that the grammar lacks."""
        return any(each in capabilities or each.isdecimal() for each in self.declarations.capabilities)

    def result_is(self, wanted: Id) -> None:
        if self.result != wanted:
            self.fail(f"the result type is {self.result}, but type {wanted} is needed")

    def numeric(self, type_id: Id, kind: str | None = None, lanes: int | None = None) -> Numeric:
        scalar, count = self.declaration(type_id), 1
        if scalar.op == "OpTypeVector":
            scalar, count = self.declaration(scalar.operands[0]), scalar.operands[1]
        if scalar.op not in _SCALARS or kind not in (None, _SCALARS[scalar.op]) or lanes not in (None, count):
            shape = "a scalar or vector" if lanes is None else "a scalar" if lanes == 1 else f"a vector of {lanes}"
            self.fail(f"type {type_id} is not {shape}{f' of {kind} type' if kind else ''}")
        return Numeric(_SCALARS[scalar.op], scalar.operands[0] if scalar.operands else 1, count)

    def pointer(self, type_id: Id) -> tuple[str, Id]:
        self.declaration(type_id)
        return self.declarations.pointer(type_id) or self.fail(f"type {type_id} is not a pointer")

    def part(self, type_id: Id, *positions: int) -> Id:
        for position in positions:
            self.declaration(type_id)
            type_id = self.declarations.part(type_id, position) or self.fail(f"type {type_id} has no part {position}")
        return type_id


_Rule = Callable[..., None]
_RULES: dict[str, _Rule] = {}


def _rule(names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update({f"Op{name}": rule for name in names.split()})
        return rule

    return register


@_rule("TypeFloat")
def _float_type(check: _Checker, width: int, *encoding: int) -> None:
    check.require(width in (16, 32, 64) or encoding, f"a width of {width} bits is not allowed")


@_rule("TypeInt")
def _integer_type(check: _Checker, width: int, signed: int) -> None:
    is_free = width and check.allows("Int4TypeINTEL", "ArbitraryPrecisionIntegersALTERA")
    check.require(width in (8, 16, 32, 64) or is_free, f"a width of {width} bits is not allowed")
    check.require(signed in (0, 1), f"the signedness must be 0 or 1, not {signed}")


@_rule("TypeVector")
def _vector_type(check: _Checker, component: Id, count: int) -> None:
    if not check.allows("MaskedGatherScatterINTEL"):  # which has vectors of pointers
        check.numeric(component, lanes=1)
    is_free = count and check.allows("LongVectorEXT", "VectorAnyINTEL")
    check.require(count in (2, 3, 4, 8, 16) or is_free, f"a vector cannot have {count} components")


@_rule("TypeMatrix")
def _matrix_type(check: _Checker, column: Id, count: int) -> None:
    check.require(check.numeric(column, "float").lanes > 1 and 2 <= count <= 4, "a matrix has 2 to 4 vector columns")


@_rule("TypeArray")
def _array_type(check: _Checker, element: Id, length: Id) -> None:
    check.numeric(check.type_of(length), "integer", lanes=1)
    is_constant = family(check.definition(length).op) == "Constant-Creation"
    check.require(is_constant and check.declarations.integer(length) != 0, f"{length} is not a positive constant")
    check.declaration(element)


@_rule("TypeRuntimeArray TypeStruct TypePointer TypeFunction")
def _type_of_types(check: _Checker, *_: Any) -> None:
    for part in check.instruction.ids():
        check.declaration(part)


@_rule("TypeForwardPointer")
def _forward_pointer(check: _Checker, pointer: Id, _: int) -> None:
    check.pointer(pointer)


@_rule("ConstantTrue ConstantFalse SpecConstantTrue SpecConstantFalse")
def _boolean_constant(check: _Checker) -> None:
    check.numeric(check.result, "boolean", lanes=1)


@_rule("EntryPoint")
def _entry_point(check: _Checker, _: int, function: Id, __: str, *interface: Id) -> None:
    check.require(check.definition(function).op == "OpFunction", f"{function} is not a function")
    for variable in interface:
        check.definition(variable)
        check.require(check.declarations.op(variable) in VARIABLES, f"{variable} is not a global variable")


@_rule("MemberName MemberDecorate")
def _member_annotation(check: _Checker, struct: Id, member: int, *_: Any) -> None:
    check.require(check.declaration(struct).op == "OpTypeStruct", f"{struct} is not a struct")
    check.part(struct, member)


@_rule("Function")
def _function(check: _Checker, _: int, signature: Id) -> None:
    assert check.function is not None
    declaration = check.declaration(signature)
    check.require(declaration.op == "OpTypeFunction", f"{signature} is not a function type")
    actual = [check.result, *(parameter.type for parameter in check.function.parameters)]
    check.require(actual == declaration.operands, f"its result and parameter types {actual} are not {signature}'s")
    is_imported = "LinkageAttributes" in check.declarations.decorations(check.function.id)
    check.require(check.function.blocks or is_imported, "it has no blocks, and is not imported")


@_rule("FunctionCall")
def _call(check: _Checker, callee: Id, *arguments: Id) -> None:
    function = check.definition(callee)
    check.require(function.op == "OpFunction", f"{callee} is not a function")
    result, *parameters = check.declaration(function.operands[1]).operands
    check.result_is(result)
    check.require(len(arguments) == len(parameters), f"{callee} takes {len(parameters)} arguments")
    for argument, parameter in zip(arguments, parameters):
        check.may_be_given(argument, parameter)


@_rule("Return ReturnValue")
def _return(check: _Checker, value: Id = NO_ID) -> None:
    assert check.function is not None
    wanted = check.function.definition.type
    if value:
        check.has_type(value, wanted)
    else:
        check.require(
            check.declaration(wanted).op == "OpTypeVoid", f"the function must return a value of type {wanted}"
        )


@_rule("ExtInst")
def _extended(check: _Checker, imported: Id, _: int, *operands: Any) -> None:
    check.require(check.definition(imported).op == "OpExtInstImport", f"{imported} is not an OpExtInstImport")
    if check.declarations.extended(check.instruction)[0] == "GLSL.std.450":
        check.require(check.function, "it must be inside a function")
        for operand in operands:
            check.type_of(operand)


@_rule("Variable")
def _variable(check: _Checker, storage: int, initializer: Id = NO_ID) -> None:
    name, (declared, pointee) = enumerant("StorageClass", storage), check.pointer(check.result)
    check.require(name == declared, f"its storage class is {name}, but its type's is {declared}")
    check.require((name == "Function") == bool(check.function), "local variables, and only they, are of class Function")
    if initializer:
        check.has_type(initializer, pointee)
        check.require(check.declarations.op(initializer), f"{initializer} is not a constant or a global variable")


@_rule("Load AtomicLoad AtomicIIncrement AtomicIDecrement")
def _load(check: _Checker, pointer: Id, *_: Any) -> None:
    check.result_is(check.pointer(check.type_of(pointer))[1])


@_rule("Store")
def _store(check: _Checker, pointer: Id, value: Id, *_: Any) -> None:
    storage, pointee = check.pointer(check.type_of(pointer))
    check.require(storage not in ("Input", "PushConstant", "UniformConstant"), f"{storage} memory is read-only")
    check.may_be_given(value, pointee)


@_rule("CopyMemory")
def _copy_memory(check: _Checker, target: Id, source: Id, *_: Any) -> None:
    pointees = {check.pointer(check.type_of(pointer))[1] for pointer in (target, source)}
    check.require(len(pointees) == 1, f"{target} and {source} point to different types")


@_rule("AtomicExchange AtomicIAdd AtomicISub AtomicSMin AtomicUMin AtomicSMax AtomicUMax AtomicAnd AtomicOr AtomicXor")
def _atomic_update(check: _Checker, pointer: Id, scope: Id, semantics: Id, value: Id) -> None:
    _load(check, pointer)
    _barrier(check, scope, semantics)
    check.has_type(value, check.result)


@_rule("ControlBarrier MemoryBarrier")
def _barrier(check: _Checker, *operands: Id) -> None:
    for operand in operands:
        check.numeric(check.type_of(operand), "integer", lanes=1)


@_rule("AccessChain InBoundsAccessChain")
def _access_chain(check: _Checker, base: Id, *indices: Id) -> None:
    storage, pointee = check.pointer(check.type_of(base))
    for index in indices:
        check.numeric(check.type_of(index), "integer", lanes=1)
        position = check.declarations.integer(index) if check.declaration(pointee).op == "OpTypeStruct" else 0
        if position is None:
            check.fail(f"{index} picks a member of a struct, so it must be a constant")
        pointee = check.part(pointee, position)
    check.require(check.pointer(check.result) == (storage, pointee), f"it gives a {storage} pointer to type {pointee}")


@_rule("CompositeExtract")
def _extract(check: _Checker, composite: Id, *positions: int) -> None:
    check.require(positions, "it needs an index")
    check.result_is(check.part(check.type_of(composite), *positions))


@_rule("CompositeInsert")
def _insert(check: _Checker, value: Id, composite: Id, *positions: int) -> None:
    check.has_type(composite, check.result)
    check.has_type(value, check.part(check.result, *positions))


@_rule("CompositeConstruct ConstantComposite SpecConstantComposite")
def _construct(check: _Checker, *parts: Id) -> None:
    count = len(parts)
    if check.declaration(check.result).op == "OpTypeVector":  # its parts may be shorter vectors
        component = check.part(check.result, 0)
        for type_id in map(check.type_of, parts):
            count += check.numeric(type_id).lanes - 1
            is_made_of = component in (type_id, check.declarations.part(type_id, 0))
            check.require(is_made_of, f"type {type_id} is not made of type {component}")
    else:
        for position, part in enumerate(parts):
            check.has_type(part, check.part(check.result, position))
    wanted = check.declarations.part_count(check.result)
    check.require(wanted in (None, count), f"type {check.result} has {wanted} parts, not {count}")


@_rule("VectorShuffle")
def _shuffle(check: _Checker, first: Id, second: Id, *components: int) -> None:
    check.numeric(check.result, lanes=len(components))
    available = 0
    for type_id in map(check.type_of, (first, second)):
        available += check.numeric(type_id).lanes
        check.require(check.part(type_id, 0) == check.part(check.result, 0), "the component types differ")
    check.require(all(each < available or each == 0xFFFFFFFF for each in components), "a component is out of range")


@_rule("CopyObject")
def _copy(check: _Checker, *operands: Id) -> None:
    for operand in operands:
        check.has_type(operand, check.result)


@_rule("Phi")
def _phi(check: _Checker, *operands: Id) -> None:
    _copy(check, *operands[::2])


@_rule("Select")
def _select(check: _Checker, condition: Id, *choices: Id) -> None:
    if (lanes := check.numeric(check.type_of(condition), "boolean").lanes) > 1:
        check.numeric(check.result, lanes=lanes)
    _copy(check, *choices)


@_rule("BranchConditional Switch")
def _choice(check: _Checker, selector: Id, *_: Any) -> None:
    check.numeric(check.type_of(selector), "integer" if check.instruction.op == "OpSwitch" else "boolean", lanes=1)


@_rule("FNegate FAdd FSub FMul FDiv FRem FMod")
def _float_arithmetic(check: _Checker, *operands: Id) -> None:
    check.numeric(check.result, "float")
    _copy(check, *operands)


@_rule("LogicalEqual LogicalNotEqual LogicalOr LogicalAnd LogicalNot")
def _logic(check: _Checker, *operands: Id) -> None:
    check.numeric(check.result, "boolean")
    _copy(check, *operands)


@_rule("SNegate IAdd ISub IMul UDiv SDiv UMod SRem SMod BitwiseOr BitwiseXor BitwiseAnd Not")
def _integer_arithmetic(check: _Checker, *operands: Id) -> None:
    result = check.numeric(check.result, "integer")
    for operand in operands:
        width = check.numeric(check.type_of(operand), "integer", result.lanes).width
        check.require(width == result.width, f"{operand} has {width} bits, but the result has {result.width}")


@_rule("ShiftRightLogical ShiftRightArithmetic ShiftLeftLogical")
def _shift(check: _Checker, base: Id, amount: Id) -> None:
    _integer_arithmetic(check, base)
    check.numeric(check.type_of(amount), "integer", check.numeric(check.result).lanes)


@_rule(" ".join(op[2:] for op in OPCODES.by_name if op in INTEGER_COMPARISONS or op.startswith(("OpFOrd", "OpFUnord"))))
def _comparison(check: _Checker, *operands: Id) -> None:
    kind = "integer" if check.instruction.op in INTEGER_COMPARISONS else "float"
    lanes = check.numeric(check.result, "boolean").lanes
    left, right = (check.numeric(check.type_of(operand), kind, lanes) for operand in operands)
    check.require(left == right, f"it compares {left.width} bits with {right.width}")


@_rule("ConvertFToU ConvertFToS ConvertSToF ConvertUToF UConvert SConvert FConvert")
def _conversion(check: _Checker, operand: Id) -> None:
    op = check.instruction.op
    source = "float" if op.startswith(("OpConvertF", "OpF")) else "integer"
    result = check.numeric(check.result, "float" if op.endswith(("ToF", "FConvert")) else "integer")
    check.numeric(check.type_of(operand), source, result.lanes)


@_rule("Bitcast")
def _bitcast(check: _Checker, operand: Id) -> None:
    types = check.result, check.type_of(operand)
    if not any(map(check.declarations.pointer, types)):
        result, source = (each.width * each.lanes for each in map(check.numeric, types))
        check.require(result == source, f"it turns {source} bits into {result}")


@_rule("VectorTimesScalar")
def _scale(check: _Checker, vector: Id, scalar: Id) -> None:
    _float_arithmetic(check, vector)
    check.has_type(scalar, check.part(check.result, 0))


@_rule("Dot")
def _dot(check: _Checker, left: Id, right: Id) -> None:
    check.numeric(check.type_of(left), "float")
    check.has_type(right, check.type_of(left))
    check.result_is(check.part(check.type_of(left), 0))
