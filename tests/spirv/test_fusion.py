import re

import pytest
from spirv.interpreter import run
from spirv.shaders import assembly, shader

from fusewright import spirv
from fusewright.errors import Error

FILL, USE = "b[i] = a[i] + 1", "c[i] = b[i] * 2"
RANDOM = "def draw(x):\n  state = state * 5 + x\n  return state"


def loop(*body, limits="n", counter="i"):
    lines = "\n".join(body).splitlines()
    return f"for {counter} in range({limits}):\n" + "".join(f"  {line}\n" for line in lines)


def pair(first, second, between="", limits="n"):
    return f"s = 0\n{loop(first, limits=limits)}{between}\n{loop(second, limits=limits)}c[-1] = s\n"


def nests(first, second, width):
    return pair(*(loop(body, limits=width, counter="j") for body in (first, second)), limits="4")


def do_while(body):
    return f"i = 0\nwhile True:\n  {body}\n  i += 1\n  if not i < n:\n    break\n"


def fuse(module, **options):
    """Run the pass, check that the module is valid and computes the same, and return the decisions."""
    before = [run(module, n) for n in (0, 1, 2, 7)]
    loops = count(module, "OpLoopMerge")
    decisions = spirv.fuse_loops(module, **options)
    spirv.validate(spirv.read(spirv.write(module)))
    assert [run(module, n) for n in (0, 1, 2, 7)] == before
    assert count(module, "OpLoopMerge") == loops - sum(decision.refusal is None for decision in decisions)
    return decisions


def count(module, op):
    return sum(instruction.op == op for instruction in module.instructions())


# A program that fuses completely, the nearest one that must not, and part of the reason.
CASES = {
    "read after write": (pair(FILL, "c[i] = b[i - 1]"), pair(FILL, "c[i] = b[i + 1]"), "read of b.*write to b"),
    "write after read": (pair(FILL, "a[i] = 0"), pair(FILL, "a[i + 1] = 0"), "write to a.*read of a"),
    "write after write": (pair(FILL, "b[i - 2] = 0"), pair(FILL, "b[i + 2] = 0"), "later iteration"),
    "counting down": (
        pair(FILL, "c[i] = b[i + 1]", limits="n, 0, -1"),
        pair(FILL, "c[i] = b[i - 1]", limits="n, 0, -1"),
        "later iteration",
    ),
    "constants": (pair("b[1] = i", "c[i] = b[2]"), pair("b[1] = i", "c[i] = b[1]"), "same element"),
    "parity": (pair("b[2 * i] = 1", "c[i] = b[2 * i + 3]"), pair("b[2 * i] = 1", "c[i] = b[2 * i + 4]"), "same"),
    "range": (pair(FILL, "c[i] = b[i + 6]", limits="6"), pair(FILL, "c[i] = b[i + 5]", limits="6"), "same"),
    "run-time range": (pair(FILL, "c[i] = b[i + n]"), pair(FILL, "c[i] = b[i + n - 1]"), "same element"),
    "masked": (pair("b[i & 7] = i", USE, limits="8"), pair("b[i & 7] = i", USE, limits="9"), "same element"),
    "overflow": (
        pair("b[i * 1024] = i", "c[i] = b[i * 1024]"),
        pair("b[i << 30] = i", "c[i] = b[i << 30]"),
        "same element",
    ),
    "run-time step": (
        pair(FILL, USE, limits="0, 9, n + 1"),
        pair("b[i * (n & 1)] = i", "c[i] = b[i * (n & 1)]"),
        "same element",
    ),
    "flat tile": (
        nests("b[i * 5 + j] = j", "b[i * 5 + j] += i", "5"),
        nests("b[i * 5 + j] = j", "b[i * 5 + j] += i", "6"),
        "same element",
    ),
    "run-time tile": (
        nests("b[i * n + j] = j", "b[i * n + j] += i", "n"),
        nests("b[i * n + j] = j", "b[i * n + j] += i", "n + 1"),
        "same element",
    ),
    "two dimensions": (
        nests("t[i][j] = j", "c[4 * i + j] = t[i][j]", "4"),
        nests("t[i][j] = j", "c[4 * i + j] = t[j][i]", "4"),
        "same element",
    ),
    "reduction": (pair("s += a[i]", USE), pair("s += a[i]", "c[i] = s"), "wait for the result of loop"),
    "hoisting": (pair(FILL, "c[i] = s", "s = a[3]"), pair(FILL, "c[i] = s", "s = b[3]"), "has to follow the write"),
    "sinking": (pair("s += a[i]", USE, "b[-2] = s"), pair("s += a[i]", USE, "b[2] = s"), "cannot move ahead"),
    "a branch between": (
        pair(FILL, "c[i] = s", "if n > 1:\n  s = a[0]"),
        pair(FILL, "c[i] = s", "if n > 1:\n  return"),
        "directly after",
    ),
    "continue": (
        pair(f"if a[i] > 0:\n  continue\n{FILL}", USE),
        pair(f"if a[i] > 0:\n  break\n{FILL}", USE),
        "may end early",
    ),
    "return": (pair(FILL, "if a[i] > 0:\n  s += 1"), pair(FILL, "if a[i] > 0:\n  return"), "may end early"),
    "barrier": (pair(FILL, USE) + "barrier()", pair(FILL, USE, "barrier()"), "OpControlBarrier"),
    "atomics": (
        pair("atomic_add(b[0], 1)", "c[i] = a[i]"),
        pair("atomic_add(b[0], 1)", "c[i] = atomic_add(b[0], 1)"),
        "OpAtomicIAdd",
    ),
    "ordered atomics": (
        pair("atomic_add(b[0], 1, 0)", "c[i] = 1"),
        pair("atomic_add(b[0], 1, 72)", "c[i] = 1"),
        "move across OpAtomicIAdd",
    ),
    "calls": (
        pair("b[i] = draw(1)", USE) + RANDOM,
        pair("b[i] = draw(1)", "c[i] = draw(2)") + RANDOM,
        "state by OpFunctionCall",
    ),
    "a bound in memory": (
        pair(FILL, USE, "c[-2] = 1", limits="a[0] & 7"),
        pair(FILL, USE, "a[0] = 1", limits="a[0] & 7"),
        "not known to be the same",
    ),
    "trip counts": (
        loop(FILL, limits="4") + loop("c[i] = b[i - 3]", limits="3, 7"),
        loop(FILL, limits="4") + loop("c[i] = b[i - 3]", limits="3, 8"),
        "4 times and the other 5",
    ),
    "testing last": (do_while(FILL) + do_while(USE), do_while(FILL) + loop(USE), "first and the other last"),
}


@pytest.mark.parametrize("name", CASES)
def test_fuses_and_refuses_its_neighbour(name):
    fusable, unfusable, reason = CASES[name]
    decisions = fuse(shader(fusable))
    assert decisions and [str(each.refusal) for each in decisions if each.refusal] == []
    assert re.search(reason, str(fuse(shader(unfusable))[0].refusal))


def test_a_chain_restarts_after_a_refusal():
    decisions = fuse(shader(loop(FILL) + loop(USE) + loop("a[i] = b[i + 1]") + loop("a[i] += 1")))
    assert [decision.refusal is None for decision in decisions] == [True, False, True]


def test_outer_loops_fuse_around_inner_ones_that_break():
    source = nests("if a[j] > 3:\n  break\nt[i][j] = 1", "if a[j] < 0:\n  continue\nt[i][j] += 2", "5")
    assert [decision.refusal is None for decision in fuse(shader(source))] == [True, False]


@pytest.mark.parametrize(
    ("restrict", "decorations", "assume", "fused"),
    [
        ("", "", False, False),
        ("b", "", False, True),
        ("", "OpMemberDecorate %Buffer 0 Restrict", False, True),
        ("", "", True, True),
        ("", "OpDecorate %b Aliased\nOpDecorate %c Aliased", True, False),
        ("abc", "OpDecorate %c Binding 1", False, False),
        ("abc", "OpDecorate %b Volatile", False, False),
    ],
)
def test_buffers_that_may_alias(restrict, decorations, assume, fused):
    module = shader(pair("b[i] = 1", "c[i] = 2"), restrict=restrict, decorations=decorations)
    assert (fuse(module, assume_no_aliasing=assume)[0].refusal is None) == fused


def test_the_register_limit_is_the_estimate():
    source = pair("s += a[i] * n", USE)
    module = shader(source)
    spirv.promote_locals(module)
    analysis = spirv.analyse(module, module.functions[0])
    needed = spirv.RegisterPressure(analysis, *analysis.loops).registers
    assert needed > spirv.RegisterPressure(analysis, analysis.loops[1]).registers
    assert fuse(shader(source), max_registers=needed)[0].refusal is None
    assert "registers" in str(fuse(shader(source), max_registers=needed - 1)[0].refusal)


def test_names_and_lines_are_kept():
    def lines_of_stores(module):
        analysis = spirv.analyse(module, module.functions[0])
        loads = [each for each, found in analysis.accesses.items() if found and not found[0].region.is_local]
        return {(each.op, each.id, each.operands[0]): analysis.lines[each] for each in loads}

    text = assembly(pair("s += a[i]", "c[i] = b[i] + u", "u = a[9]\nb[-1] = s"))
    local = re.search(r"(%v\d+) = OpVariable %local ", text)[1]
    module = spirv.assemble(text.replace("OpName %main", f'OpName {local} "s"\nOpName %main'))
    before, names = lines_of_stores(module), count(module, "OpName")
    assert fuse(module)[0].refusal is None
    assert lines_of_stores(module) == before and count(module, "OpName") == names


def test_promises_about_dependences_are_dropped():
    text = re.sub(r"(OpLoopMerge \S+ \S+) None", r"\1 Unroll|DependencyInfinite", assembly(pair(FILL, USE)))
    module = spirv.assemble(text)
    fuse(module)
    assert re.findall(r"OpLoopMerge \S+ \S+ (.*)", spirv.disassemble(module)) == ["Unroll"]


def test_a_function_with_an_unknown_instruction_is_left_as_it_is():
    text = assembly(pair(FILL, USE)).replace("%debug =", 'OpExtension "SPV_XYZ_new"\n%debug =')
    module = spirv.assemble(text.replace("OpReturn\n", "!0x00027000 !1\nOpReturn\n"))
    spirv.validate(module)
    before = spirv.write(module)
    assert "does not know" in str(spirv.fuse_loops(module)[0])
    assert spirv.write(module) == before


def analysed(source):
    module = shader(source)
    spirv.promote_locals(module)
    return module, spirv.analyse(module, module.functions[0])


def test_the_three_steps():
    module, analysis = analysed(loop(FILL) + loop(USE) + loop("a[i] = c[i + 1]"))
    first, second, third = analysis.loops
    for pair_out_of_order in ((first, first), (second, first), (first, third)):
        assert spirv.why_incompatible(analysis, *pair_out_of_order)
    assert spirv.why_incompatible(analysis, second, third) is None
    unchanged, memory = spirv.write(module), run(module, 5)
    with pytest.raises(Error, match=r"cannot fuse.*later iteration"):
        spirv.fuse(analysis, second, third)
    assert spirv.write(module) == unchanged
    assert spirv.why_illegal(analysis, first, second) is None
    assert len(spirv.fuse(analysis, first, second).loops) == 2
    spirv.validate(module)
    assert run(module, 5) == memory


def test_loop_closed_reductions_fuse():
    module, analysis = analysed("u = 1\n" + pair("s += a[i]", "u += b[i]") + "c[0] = u")
    memory, phis = run(module, 5), count(module, "OpPhi")
    for number in (0, 1):
        analysis = spirv.close_loop(analysis, analysis.loops[number])
    spirv.validate(module)
    assert count(module, "OpPhi") == phis + 2 and all(loop.merge.phis() for loop in analysis.loops)
    spirv.fuse(analysis, *analysis.loops)
    spirv.validate(module)
    assert run(module, 5) == memory


def test_a_loop_whose_header_is_the_merge_block_before_it():
    module, analysis = analysed(loop(FILL) + loop(USE))
    first, second = analysis.loops
    function = module.functions[0]
    function.blocks.remove(first.merge)
    second.header.rename_predecessor(first.merge.id, first.test.id)
    for instruction in function.instructions():
        instruction.replace_ids({first.merge.id: second.header.id})
    spirv.validate(module)
    analysis, memory = spirv.analyse(module, function), run(module, 5)
    assert [loop.preheader is None for loop in analysis.loops] == [False, True]
    assert len(spirv.fuse(analysis, *analysis.loops).loops) == 1
    spirv.validate(module)
    assert run(module, 5) == memory
