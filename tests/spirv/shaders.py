"""Test shaders written as Python and compiled to assembly in the style of glslang, with every local in memory.

All values are 32-bit integers. `a`, `b` and `c` are buffers, `t` is a local 64 x 64 array, `n` is a push constant and
`state` is a global. `while True: ... if not x: break` as the last statement is a do-while loop.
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

PREAMBLE = """
OpCapability Shader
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


def assembly(source, restrict="abc", decorations=""):
    """The shader's text, in which the buffers named in `restrict` are declared not to alias."""
    statements = ast.parse(textwrap.dedent(source).strip()).body
    compiler = Compiler()
    compiler.function("main", None, [each for each in statements if not isinstance(each, ast.FunctionDef)])
    for each in statements:
        if isinstance(each, ast.FunctionDef):
            compiler.function(each.name, each.args.args[0].arg, each.body)
    lines = [f"OpDecorate %{name} DescriptorSet 0\nOpDecorate %{name} Binding {n}" for n, name in enumerate("abc")]
    lines += [*(f"OpDecorate %{name} Restrict" for name in restrict), decorations]
    constants = [f"{name} = OpConstant %int {value}" for value, name in compiler.constants.items()]
    return PREAMBLE.format(decorations="\n".join(lines)) + "\n".join(constants + compiler.functions) + "\n"


class Compiler:
    def __init__(self):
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

    def function(self, name, parameter, body):
        self.code, self.loops = [], []
        self.variables = {"state": "%state", parameter: self.fresh()}
        self.declared = [f"%{name}_t = OpVariable %local_table Function"]
        self.table = f"%{name}_t"
        self.statements(body)
        opening = [f"%{name} = OpFunction %void None %entry"]
        if parameter:
            opening = [f"%{name} = OpFunction %int None %helper"]
            opening.append(f"{self.variables[parameter]} = OpFunctionParameter %local")
        closing = ["OpUnreachable" if parameter else "OpReturn", "OpFunctionEnd"]
        self.functions += [*opening, f"{self.fresh()} = OpLabel", *self.declared, *self.code, *closing]

    def variable(self, name):
        if name not in self.variables:
            self.variables[name] = self.fresh()
            self.declared.append(f"{self.variables[name]} = OpVariable %local Function")
        return self.variables[name]

    def pointer(self, node):
        match node:
            case ast.Name("n"):
                return self.value("OpAccessChain %pushed %push", self.constant(0))
            case ast.Name(name):
                return self.variable(name)
            case ast.Subscript(ast.Name(name), index):
                return self.value(f"OpAccessChain %stored %{name}", self.constant(0), self.expression(index))
            case ast.Subscript(ast.Subscript(ast.Name("t"), row), column):
                return self.value("OpAccessChain %local", self.table, self.expression(row), self.expression(column))
        raise NotImplementedError(ast.dump(node))

    def expression(self, node):
        match node:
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

    def statements(self, body):
        for node in body:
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

    def loop(self, test, body, step=None, last_test=None):
        header, merge, latch = self.fresh(), self.fresh(), self.fresh()
        self.jump(f"OpBranch {header}", header)
        self.emit(f"OpLoopMerge {merge} {latch} None")
        self.jump(f"OpBranch {(inside := self.fresh())}", inside)
        if test:
            self.jump(f"OpBranchConditional {self.expression(test)} {(inside := self.fresh())} {merge}", inside)
        self.loops.append((merge, latch))
        self.statements(body)
        self.loops.pop()
        self.jump(f"OpBranch {latch}", latch)
        if step:
            self.statement(step)
        back = f"BranchConditional {self.expression(last_test)} {header} {merge}" if last_test else f"Branch {header}"
        self.jump(f"Op{back}", merge)
