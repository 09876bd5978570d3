import pytest

from fusewright import spirv
from fusewright.errors import Error

VALID = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %1 "main"
OpExecutionMode %1 LocalSize 1 1 1
OpName %1 "main"
%2 = OpTypeVoid
%3 = OpTypeFunction %2
%4 = OpTypeInt 32 1
%5 = OpTypeBool
%6 = OpTypeFloat 32
%7 = OpTypePointer Function %4
%8 = OpConstant %4 1
%9 = OpConstant %6 1
%1 = OpFunction %2 None %3
%10 = OpLabel
%11 = OpVariable %7 Function
OpBranch %20
%20 = OpLabel
%21 = OpPhi %4 %8 %10 %61 %60
%22 = OpSLessThan %5 %21 %8
OpLoopMerge %70 %60 None
OpBranchConditional %22 %30 %70
%30 = OpLabel
OpSelectionMerge %50 None
OpBranchConditional %22 %40 %50
%40 = OpLabel
%41 = OpLoad %4 %11
OpBranch %50
%50 = OpLabel
OpStore %11 %21
OpBranch %60
%60 = OpLabel
%61 = OpIAdd %4 %21 %8
OpBranch %20
%70 = OpLabel
OpReturn
OpFunctionEnd
"""


def validate(old, new):
    assert VALID.count(old) == 1
    spirv.validate(spirv.assemble(VALID.replace(old, new), preserve_numeric_ids=True))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("OpMemoryModel Logical GLSL450", "", "needs one OpMemoryModel"),
        ("%5 = OpTypeBool", '%5 = OpTypeBool OpName %5 "b"', "must come before types"),
        ("OpReturn", "", "does not end in a branch"),
        ("OpStore %11 %21", "OpReturn", "must be the last"),
        ("OpStore %11 %21", "%51 = OpVariable %7 Function", "function's first block"),
        ("OpStore %11 %21", "OpNop %51 = OpPhi %4 %8 %30 %8 %40", "start of a block"),
        ("OpSelectionMerge %50 None", "OpSelectionMerge %50 None OpNop", "just before"),
        ("OpStore %11 %21", "!0x00017000", "unknown opcode"),
        ("%41 = OpLoad", "%22 = OpLoad", "%22 is defined twice"),
        ("OpStore %11 %21", "OpStore %11 %99", "%99, which is not defined"),
        ("%3 = OpTypeFunction %2", "%3 = OpTypeFunction %4", "not defined before it"),
        ("OpStore %11 %21", "OpStore %11 %9", "%9 has type %6, but type %4 is needed"),
        ("OpStore %11 %21", "OpStore %8 %21", "not a pointer"),
        ("OpIAdd %4 %21 %8", "OpIAdd %4 %21 %9", "integer type"),
        ("OpIAdd %4 %21 %8", "OpIAdd %4 %21 %4", "not a value"),
        ("OpLoad %4", "OpLoad %6", "result type is %6"),
        ("%22 %40 %50", "%21 %40 %50", "boolean type"),
        ("OpReturn", "OpReturnValue %8", "type %2 is needed"),
        ("OpPhi %4 %8", "OpPhi %4 %9", "type %4 is needed"),
        ("OpStore %11 %21", "OpStore %11 %41", "does not dominate"),
        ("OpStore %11 %21", "OpStore %11 %61", "before its definition"),
        ("%61 %60\n", "%41 %60\n", "does not dominate"),
        ("%61 %60\n", "%61 %50\n", "predecessors"),
        ("OpBranch %50", "OpBranch %8", "not a block"),
        ("OpSelectionMerge %50 None", "", "needs an OpSelectionMerge"),
        ("OpSelectionMerge %50", "OpSelectionMerge %70", "merge block of both"),
        ("OpSelectionMerge %50", "OpSelectionMerge %60", "continue construct"),
        ("OpBranch %50", "OpBranch %30", "branches back"),
        ("OpLoopMerge %70 %60 None", "OpSelectionMerge %70 None", "branches back"),
    ],
)
def test_faults(old, new, cause):
    with pytest.raises(Error, match=cause) as caught:
        validate(old, new)
    assert caught.value.place is not None


@pytest.mark.parametrize("jump", ["OpBranch %50", "OpBranch %60", "OpBranch %70", "OpReturn"])
def test_the_ways_out_of_a_selection(jump):
    validate("OpBranch %50", jump)


DEBUG = '%80 = OpExtInstImport "NonSemantic.Shader.DebugInfo.101" OpMemoryModel'
GRAPH = """
OpCapability GraphARM OpCapability Shader OpMemoryModel Logical GLSL450
%int = OpTypeInt 32 0 %zero = OpConstant %int 0 %tensor = OpTypeTensorARM %int
%signature = OpTypeGraphARM 1 %tensor %tensor
OpGraphEntryPointARM %graph "main"
%graph = OpGraphARM %signature %x = OpGraphInputARM %tensor %zero OpGraphSetOutputARM %x %zero OpGraphEndARM
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("OpName", "OpSource Slang 1 OpName"),
        ("OpName", "OpSource !99 1 OpName"),
        ("OpMemoryModel", "OpCapability !99999 OpMemoryModel"),
        ("%60 None", "%60 !0x10000000 !3"),
        ("%7 =", "%12 = OpTypeFloat 8 Float8E4M3EXT %7 ="),
    ],
)
def test_newer_values_that_change_no_meaning(old, new):
    validate(old, new)


def test_a_newer_value_that_has_a_meaning_needs_a_declaration():
    with pytest.raises(Error, match="unknown or surplus operand"):
        validate("%2 = OpTypeVoid", "OpDecorate %4 !9999 %2 = OpTypeVoid")


@pytest.mark.parametrize("after", ["OpReturn", "OpBranch %60", "%1 = OpFunction %2 None %3"])
def test_debug_information_between_blocks(after):
    text = VALID.replace("OpMemoryModel", DEBUG).replace(after, f"{after} %81 = OpExtInst %2 %80 DebugNoScope")
    module = spirv.assemble(text)
    spirv.validate(module)
    assert "DebugNoScope" in spirv.disassemble(module)


def test_graphs():
    spirv.validate(spirv.assemble(GRAPH))
    with pytest.raises(Error, match="has no OpGraphEndARM"):
        spirv.validate(spirv.assemble(GRAPH.replace("OpGraphEndARM", "")))


def test_a_case_may_fall_through_conditionally():
    cases = "OpSwitch %8 %35 1 %40 %35 = OpLabel OpBranchConditional %22 %36 %40 %36 = OpLabel OpBranch %50"
    validate("OpBranchConditional %22 %40 %50", cases)


def test_relaxed_stores_between_structs():
    types = "%12 = OpTypeStruct %4 %13 = OpTypeStruct %4 %14 = OpTypePointer Function %12 %15 = OpUndef %13 %8 ="
    text = VALID.replace("%8 =", types).replace(
        "OpBranch %20", "%16 = OpVariable %14 Function OpStore %16 %15 OpBranch %20", 1
    )
    spirv.validate(spirv.assemble(text), relaxed=True)
    with pytest.raises(Error, match="is needed"):
        spirv.validate(spirv.assemble(text))
