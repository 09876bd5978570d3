import pytest
from spirv.interpreter import run
from spirv.shaders import shader

from fusewright import spirv


def analysed(source):
    module = shader(source)
    spirv.promote_locals(module)
    return spirv.analyse(module, module.functions[0])


@pytest.mark.parametrize(
    ("start", "test", "step", "trips"),
    [
        (0, "i < 10", 1, 10),
        (0, "i <= 10", 3, 4),
        (0, "10 > i + 1", 2, 5),
        (9, "i >= 0", -1, 10),
        (5, "i < 2", 1, 0),
        (0, "i != 12", 4, 3),
        (0, "i != 13", 4, None),
        (0, "i < 2147483647", 2, None),  # it would step over the bound
        (0, "i < n", 1, None),
    ],
)
def test_trip_counts(start, test, step, trips):
    analysis = analysed(f"i = {start}\nwhile {test}:\n  b[i] = 0\n  i += {step}")
    assert analysis.counters.trips[analysis.loops[0]].total == trips


def test_the_nest_and_its_dominators():
    analysis = analysed("for i in range(n):\n  for j in range(4):\n    if j > i:\n      b[j] = 1")
    outer, inner = analysis.loops
    dominates = analysis.flow.dominators.dominates
    assert (outer.depth, inner.depth, inner.parent) == (1, 2, outer)
    assert inner.preheader in outer and inner.merge in outer and outer.merge not in outer
    assert dominates(inner.header, outer.latch) and not dominates(inner.latch, outer.latch)
    assert [block for block in inner.blocks if not dominates(block, inner.latch)] == [inner.blocks[3]]


def test_subscripts_are_expressed_in_iteration_numbers():
    analysis = analysed("k = 7\nfor i in range(2, 20, 2):\n  b[3 * i + k] = 0\n  k -= 1")
    (loop,) = analysis.loops
    (reference,) = [each for instruction in loop.instructions() for each in analysis.references(instruction)]
    assert reference.subscripts[1] == analysis.counters.trips[loop].axis.index * 5 + 13


def test_ssa_places_only_the_phis_that_are_needed():
    module = shader("""
        s = 0
        for i in range(n):
            unused = i
            temporary = a[i]
            if temporary > 0:
                s += temporary
        b[0] = s
    """)
    before = run(module, 9)
    spirv.promote_locals(module)
    spirv.validate(module)
    ops = [instruction.op for instruction in module.instructions()]
    assert (ops.count("OpPhi"), ops.count("OpStore"), ops.count("OpLoad")) == (3, 1, 2)
    assert run(module, 9) == before


def test_ssa_reaches_into_vectors_unless_the_index_varies():
    module = spirv.assemble("""
        OpCapability Shader
        OpCapability Linkage
        OpMemoryModel Logical GLSL450
        OpDecorate %loaded RelaxedPrecision
        %int = OpTypeInt 32 1
        %pair = OpTypeVector %int 2
        %one = OpConstant %int 1
        %to_int = OpTypePointer Function %int
        %to_pair = OpTypePointer Function %pair
        %signature = OpTypeFunction %int %int
        %f = OpFunction %int None %signature
        %x = OpFunctionParameter %int
        %entry = OpLabel
        %fixed = OpVariable %to_pair Function
        %indexed = OpVariable %to_pair Function
        %second = OpAccessChain %to_int %fixed %one
        OpStore %second %x
        %loaded = OpLoad %pair %fixed
        OpStore %indexed %loaded
        %any = OpAccessChain %to_int %indexed %x
        %result = OpLoad %int %any
        OpReturnValue %result
        OpFunctionEnd
    """)
    spirv.promote_locals(module)
    spirv.validate(module)
    ops = " ".join(instruction.op[2:] for instruction in module.functions[0].blocks[0].instructions)
    assert ops == "Variable CompositeInsert CopyObject Store AccessChain Load ReturnValue"
