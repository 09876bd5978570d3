"""Test shaders written as Python and compiled to assembly in the style of a real compiler, with every local in memory.

All values are 32-bit integers. `a`, `b` and `c` are buffers, `t` is a local 64 x 64 array, `p.x` and `p.y` are a local
vector, `n` is a push constant, `N` and `M` are specialization constants and `state` is a global.

`while True: ... if not x: break` as the last statement is a do-while loop, and `with once:` is `do ... while (false)`.
`with inlined:` is a function's body in a switch, which `leave()` returns from.
"""

import ast
import itertools
import textwrap

from fusewright import spirv

OPERATORS = {
    ast.Add: "OpIAdd",
    ast.Sub: "OpISub",
    ast.Mult: "OpIMul",
    ast.FloorDiv: "OpSDiv",
    ast.Mod: "OpSMod",
    ast.BitAnd: "OpBitwiseAnd",
    ast.BitXor: "OpBitwiseXor",
    ast.LShift: "OpShiftLeftLogical",
    ast.Lt: "OpSLessThan",
    ast.LtE: "OpSLessThanEqual",
    ast.Gt: "OpSGreaterThan",
    ast.GtE: "OpSGreaterThanEqual",
    ast.Eq: "OpIEqual",
    ast.NotEq: "OpINotEqual",
}

# Slang tests in a selection and leaves through a block. Unoptimised, it also puts the body in a switch.
STYLES = ("glslang", "glslang -gVS", "slang", "slang -O0", "slang -O0 -gVS")

PREAMBLE = """
OpCapability Shader
OpExtension "SPV_KHR_non_semantic_info"
%debug = OpExtInstImport "NonSemantic.Shader.DebugInfo.100"
%glsl = OpExtInstImport "GLSL.std.450"
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main"
OpExecutionMode %main LocalSize 1 1 1
%file = OpString "test.py"
OpName %main "main"
OpName %a "a"
OpName %b "b"
OpName %c "c"
OpName %state "state"
OpDecorate %N SpecId 0
OpDecorate %M SpecId 1
OpDecorate %words ArrayStride 4
OpMemberDecorate %Buffer 0 Offset 0
OpDecorate %Buffer Block
OpMemberDecorate %Push 0 Offset 0
OpDecorate %Push Block
{decorations}
%void = OpTypeVoid
%bool = OpTypeBool
%int = OpTypeInt 32 1
%size = OpConstant %int 64
%N = OpSpecConstant %int 5
%M = OpSpecConstant %int 5
%true = OpConstantTrue %bool
%false = OpConstantFalse %bool
%pair = OpTypeVector %int 2
%local_pair = OpTypePointer Function %pair
%note = OpExtInst %void %debug DebugInfoNone
%row = OpTypeArray %int %size
%table = OpTypeArray %row %size
%words = OpTypeRuntimeArray %int
%Buffer = OpTypeStruct %words
%Push = OpTypeStruct %int
%entry = OpTypeFunction %void
%local = OpTypePointer Function %int
%helper = OpTypeFunction %int %local
%local_table = OpTypePointer Function %table
%private = OpTypePointer Private %int
%stored = OpTypePointer StorageBuffer %int
%stored_block = OpTypePointer StorageBuffer %Buffer
%pushed = OpTypePointer PushConstant %int
%pushed_block = OpTypePointer PushConstant %Push
%a = OpVariable %stored_block StorageBuffer
%b = OpVariable %stored_block StorageBuffer
%c = OpVariable %stored_block StorageBuffer
%push = OpVariable %pushed_block PushConstant
%state = OpVariable %private Private
"""


def shader(source, **options):
    module = spirv.assemble(assembly(source, **options), version=(1, 3))
    spirv.validate(module)
    return module


def assembly(source, restrict="abc", decorations="", style="glslang"):
    """The shader's text, in which the buffers named in `restrict` are declared not to alias."""
    statements = ast.parse(textwrap.dedent(source).strip()).body
    compiler = Compiler(style)
    compiler.function("main", None, [each for each in statements if not isinstance(each, ast.FunctionDef)])
    for each in statements:
        if isinstance(each, ast.FunctionDef):
            compiler.function(each.name, each.args.args[0].arg, each.body)
    lines = [f"OpDecorate %{name} DescriptorSet 0\nOpDecorate %{name} Binding {n}" for n, name in enumerate("abc")]
    lines += [*(f"OpDecorate %{name} Restrict" for name in restrict), decorations]
    constants = [f"{name} = OpConstant %int {value}" for value, name in compiler.constants.items()]
    return (
        PREAMBLE.format(decorations="\n".join(lines))
        + "\n".join(constants + compiler.operations + compiler.functions)
        + "\n"
    )


class Compiler:
    def __init__(self, style):
        self.style = style
        self.operations = []
        self.functions = []
        self.constants = {}
        self.counter = itertools.count()

    def fresh(self):
        return f"%v{next(self.counter)}"

    def constant(self, value):
        return self.constants.setdefault((value + 2**31) % 2**32 - 2**31, self.fresh())

    def emit(self, *lines):
        self.code += lines

    def value(self, op, *operands):
        result = self.fresh()
        self.emit(f"{result} = {op} {' '.join(operands)}")
        return result

    def jump(self, terminator, label):
        self.emit(terminator, f"{label} = OpLabel")
        self.block = label

    def note(self, *words):
        if "-gVS" in self.style:
            self.value("OpExtInst %void %debug", *words)

    def function(self, name, parameter, body):
        self.code, self.loops, self.inlined, self.block = [], [], [], self.fresh()
        entry = self.block
        self.variables = {"state": "%state", parameter: self.fresh()}
        self.declared = [
            f"%{name}_t = OpVariable %local_table Function",
            f"%{name}_p = OpVariable %local_pair Function",
        ]
        self.table, self.pair = f"%{name}_t", f"%{name}_p"
        self.statements(body)
        opening = [f"%{name} = OpFunction %void None %entry"]
        if parameter:
            opening = [f"%{name} = OpFunction %int None %helper"]
            opening.append(f"{self.variables[parameter]} = OpFunctionParameter %local")
        closing = ["OpUnreachable" if parameter else "OpReturn", "OpFunctionEnd"]
        self.functions += [*opening, f"{entry} = OpLabel", *self.declared, *self.code, *closing]

    def variable(self, name):
        if name not in self.variables:
            self.variables[name] = self.fresh()
            self.declared.append(f"{self.variables[name]} = OpVariable %local Function")
            self.note("DebugDeclare %note", self.variables[name], "%note")
        return self.variables[name]

    def pointer(self, node):
        match node:
            case ast.Name("n"):
                return self.value("OpAccessChain %pushed %push", self.constant(0))
            case ast.Name(name):
                return self.variable(name)
            case ast.Attribute(ast.Name("p"), part):
                return self.value("OpAccessChain %local", self.pair, self.constant("xy".index(part)))
            case ast.Subscript(ast.Name(name), index):
                return self.value(f"OpAccessChain %stored %{name}", self.constant(0), self.expression(index))
            case ast.Subscript(ast.Subscript(ast.Name("t"), row), column):
                return self.value("OpAccessChain %local", self.table, self.expression(row), self.expression(column))
        raise NotImplementedError(ast.dump(node))

    def expression(self, node):
        match node:
            case ast.Constant(True):
                return "%true"
            case ast.Name("N" | "M" as name):
                return f"%{name}"
            case ast.BinOp(left, op, right) if is_specialized(node):
                operands, result = f"{self.expression(left)} {self.expression(right)}", self.fresh()
                self.operations.append(f"{result} = OpSpecConstantOp %int {OPERATORS[type(op)][2:]} {operands}")
                return result
            case ast.BoolOp(op, [left, right]):
                first = ast.Name(self.expression(left))
                choices = (right, first) if isinstance(op, ast.And) else (first, right)
                return self.choose("%bool", first, *choices)
            case ast.IfExp(test, then, otherwise):
                return self.choose("%int", test, then, otherwise)
            case ast.Name(name) if name.startswith("%"):
                return name
            case ast.Constant(value):
                return self.constant(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(value)):
                return self.constant(-value)
            case ast.BinOp(left, op, right):
                return self.value(OPERATORS[type(op)], "%int", self.expression(left), self.expression(right))
            case ast.Compare(left, [op], [right]):
                return self.value(OPERATORS[type(op)], "%bool", self.expression(left), self.expression(right))
            case ast.Call(ast.Name("min" | "max" as name), operands):
                return self.value(f"OpExtInst %int %glsl S{name.title()}", *map(self.expression, operands))
            case ast.Call(ast.Name("shift"), operands):
                return self.value("OpShiftRightLogical %int", *map(self.expression, operands))
            case ast.Call(ast.Name("atomic_add"), [place, amount, *order]):
                semantics = self.constant(order[0].value if order else 0)
                operands = self.pointer(place), self.constant(1), semantics, self.expression(amount)
                return self.value("OpAtomicIAdd %int", *operands)
            case ast.Call(ast.Name(name), [argument]):
                copy = self.variable(self.fresh())
                self.emit(f"OpStore {copy} {self.expression(argument)}")
                return self.value(f"OpFunctionCall %int %{name}", copy)
        return self.value("OpLoad %int", self.pointer(node))

    def choose(self, type_id, test, *choices):
        condition, yes, no, merge = self.expression(test), self.fresh(), self.fresh(), self.fresh()
        self.emit(f"OpSelectionMerge {merge} None")
        self.jump(f"OpBranchConditional {condition} {yes} {no}", yes)
        incoming = []
        for choice, following in zip(choices, (no, merge)):
            incoming += [self.expression(choice), self.block]
            self.jump(f"OpBranch {merge}", following)
        return self.value("OpPhi", type_id, *incoming)

    def statements(self, body):
        for node in body:
            self.note("DebugScope %note")
            self.note("DebugLine %note", *[self.constant(node.lineno)] * 2, *[self.constant(0)] * 2)
            if "-gVS" not in self.style:
                self.emit(f"OpLine %file {node.lineno} 0")
            self.statement(node)

    def statement(self, node):
        match node:
            case ast.Assign([target], value):
                stored = self.expression(value)
                self.emit(f"OpStore {self.pointer(target)} {stored}")
            case ast.AugAssign(target, op, value):
                self.statement(ast.Assign([target], ast.BinOp(target, op, value)))
            case ast.Expr(ast.Call(ast.Name("barrier"))):
                self.emit(f"OpControlBarrier {self.constant(2)} {self.constant(2)} {self.constant(264)}")
            case ast.Expr(ast.Call(ast.Name("leave"))):
                self.jump(f"OpBranch {self.inlined[-1]}", self.fresh())
            case ast.With([ast.withitem(ast.Name("once"))], body):
                self.loop(None, body, last_test=ast.Name("%false"))
            case ast.With([ast.withitem(ast.Name("inlined"))], body):
                self.inlined.append(self.open_switch())
                self.statements(body)
                self.jump(f"OpBranch {self.inlined[-1]}", self.inlined.pop())
            case ast.Expr(value):
                self.expression(value)
            case ast.Return(value):
                self.jump(f"OpReturnValue {self.expression(value)}" if value else "OpReturn", self.fresh())
            case ast.Break() | ast.Continue():
                self.jump(f"OpBranch {self.loops[-1][isinstance(node, ast.Continue)]}", self.fresh())
            case ast.If(test, then, otherwise):
                condition, yes, no, merge = self.expression(test), self.fresh(), self.fresh(), self.fresh()
                self.emit(f"OpSelectionMerge {merge} None")
                self.jump(f"OpBranchConditional {condition} {yes} {no if otherwise else merge}", yes)
                self.statements(then)
                if otherwise:
                    self.jump(f"OpBranch {merge}", no)
                    self.statements(otherwise)
                self.jump(f"OpBranch {merge}", merge)
            case ast.For(counter, ast.Call(_, limits), body):
                start, stop, step, *_ = *[ast.Constant(0)] * (len(limits) == 1), *limits, ast.Constant(1)
                relation = ast.Gt() if isinstance(step, ast.UnaryOp) else ast.Lt()
                self.statement(ast.Assign([counter], start))
                self.loop(ast.Compare(counter, [relation], [stop]), body, ast.AugAssign(counter, ast.Add(), step))
            case ast.While(ast.Constant(True), [*body, ast.If(ast.UnaryOp(ast.Not(), test), [ast.Break()])]):
                self.loop(None, body, last_test=test)
            case ast.While(test, body):
                self.loop(test, body)
            case _:
                raise NotImplementedError(ast.dump(node))

    def open_switch(self):
        merge, inside = self.fresh(), self.fresh()
        self.emit(f"OpSelectionMerge {merge} None")
        self.jump(f"OpSwitch {self.constant(0)} {inside}", inside)
        return merge

    def test(self, test, merge):
        condition, inside = self.expression(test), self.fresh()
        if not self.style.startswith("slang"):
            self.jump(f"OpBranchConditional {condition} {inside} {merge}", inside)
            return
        self.emit(f"OpSelectionMerge {inside} None")
        self.jump(f"OpBranchConditional {condition} {inside} {(leaving := self.fresh())}", leaving)
        self.jump(f"OpBranch {merge}", inside)

    def loop(self, test, body, step=None, last_test=None):
        header, merge, latch = self.fresh(), self.fresh(), self.fresh()
        self.jump(f"OpBranch {header}", header)
        self.emit(f"OpLoopMerge {merge} {latch} None")
        self.jump(f"OpBranch {(inside := self.fresh())}", inside)
        tests_in_body = last_test and self.style.startswith("slang")
        end = self.open_switch() if "-O0" in self.style or tests_in_body else latch
        if test:
            self.test(test, merge)
        self.loops.append((merge, end))
        self.statements(body)
        self.loops.pop()
        self.jump(f"OpBranch {end}", end)
        if step:
            self.statement(step)
        if tests_in_body:
            self.test(last_test, merge)
        if end != latch:
            self.jump(f"OpBranch {latch}", latch)
        if last_test and not tests_in_body:
            self.jump(f"OpBranchConditional {self.expression(last_test)} {header} {merge}", merge)
        else:
            self.jump(f"OpBranch {header}", merge)


def is_specialized(node):
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return bool(names) and names <= {"N", "M"}
