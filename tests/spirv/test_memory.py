"""Kinds of memory that the test shaders' language cannot spell."""

import pytest

from fusewright import spirv

LOOP = """
%i{k} = OpPhi %int %zero %before{k} %next{k} %body{k}
%go{k} = OpSLessThan %bool %i{k} %eight
OpLoopMerge %after{k} %body{k} None
OpBranchConditional %go{k} %body{k} %after{k}
%body{k} = OpLabel
%next{k} = OpIAdd %int %i{k} %one
%p{k} = OpAccessChain {place}
OpStore %p{k} %i{k}
OpBranch %header{k}
%after{k} = OpLabel
"""

MODULE = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main"
OpDecorate %Pair Block
%void = OpTypeVoid
%bool = OpTypeBool
%int = OpTypeInt 32 1
%zero = OpConstant %int 0
%one = OpConstant %int 1
%eight = OpConstant %int 8
%row = OpTypeArray %int %eight
%Pair = OpTypeStruct %row %row
%Pairs = OpTypeArray %Pair %eight
%local = OpTypePointer Function %int
%local_row = OpTypePointer Function %row
%stored = OpTypePointer StorageBuffer %int
%stored_pair = OpTypePointer StorageBuffer %Pair
%stored_pairs = OpTypePointer StorageBuffer %Pairs
%shared = OpTypePointer Workgroup %int
%shared_row = OpTypePointer Workgroup %row
%shared_pair = OpTypePointer Workgroup %Pair
%pair = OpVariable %stored_pair StorageBuffer
%pairs = OpVariable %stored_pairs StorageBuffer
%tile = OpVariable %shared_row Workgroup
%overlay = OpVariable %shared_pair Workgroup
%other_overlay = OpVariable %shared_pair Workgroup
%entry = OpTypeFunction %void
%signature = OpTypeFunction %void %local_row %local_row
%main = OpFunction %void None %entry
%start = OpLabel
%u = OpVariable %local_row Function
%v = OpVariable %local_row Function
%call = OpFunctionCall %void %work {arguments}
OpReturn
OpFunctionEnd
%work = OpFunction %void None %signature
%x = OpFunctionParameter %local_row
%y = OpFunctionParameter %local_row
%before0 = OpLabel
OpBranch %header0
%header0 = OpLabel {first}
OpBranch %before1
%before1 = OpLabel
OpBranch %header1
%header1 = OpLabel {second}
OpReturn
OpFunctionEnd
"""


def fuses(first, second, arguments="%u %v"):
    """Whether loops that store to these two places are fused."""
    loops = {"first": LOOP.format(k=0, place=first), "second": LOOP.format(k=1, place=second)}
    module = spirv.assemble(MODULE.format(arguments=arguments, **loops))
    spirv.validate(module)
    (decision,) = spirv.fuse_loops(module)
    spirv.validate(module)
    return decision.refusal is None


def test_members_of_a_struct_are_apart():
    assert fuses("%stored %pair %zero %i0", "%stored %pair %one %next1")
    assert not fuses("%stored %pair %zero %i0", "%stored %pair %zero %next1")


@pytest.mark.parametrize(
    ("first", "second", "fused"), [("%one", "%one", True), ("%zero", "%one", False), ("%i0", "%i1", False)]
)
def test_buffers_in_an_array_may_overlap(first, second, fused):
    assert fuses(f"%stored %pairs {first} %zero %i0", f"%stored %pairs {second} %zero %i1") == fused


def test_workgroup_blocks_overlap():
    assert fuses("%shared %overlay %zero %i0", "%shared %tile %next1")
    assert not fuses("%shared %overlay %zero %i0", "%shared %other_overlay %one %i1")


def test_parameters_are_apart_only_if_every_call_keeps_them_so():
    assert fuses("%local %x %i0", "%local %y %next1")
    assert not fuses("%local %x %i0", "%local %y %next1", arguments="%u %u")
