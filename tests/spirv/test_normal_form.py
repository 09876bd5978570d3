"""The loops of any compiler come to one form, and compute what they did."""

import random
import re
import textwrap

import pytest
from spirv.interpreter import run
from spirv.shaders import STYLES, shader

from fusewright import spirv

FILL, USE = "b[i] = a[i] + 1", "c[i] = b[i] * 2"


def block(opening, *body):
    return f"{opening}:\n" + textwrap.indent("\n".join(body), "  ") + "\n"


def counted(body, limits="n"):
    return block(f"for i in range({limits})", body)


def stepping(body, test, step="i += 1", start=0):
    return f"i = {start}\n" + block(f"while {test}", body, step)


def both(form, *arguments, **keywords):
    return form(FILL, *arguments, **keywords) + form(USE, *arguments, **keywords)


def capped(body, cap="n"):
    return counted(block(f"if i >= {cap}", "break") + body, "5")


def do_while(body, bound="n"):
    return stepping(f"i += 1\nif a[i] > 2:\n  continue\n{body}", "True", f"if not i < {bound}:\n  break")


def guarded(body, test="n > 1"):
    return block(f"if {test}", counted(body), "s += 2") + block("else", "s = s * 3")


def counting_in(counter, between=""):
    return (counted(FILL) + between + counted(USE)).replace("[i]", f"[{counter}]").replace("for i", f"for {counter}")


def flagged(body, bound="n"):
    """Slang's form in a function that breaks out of several constructs at once."""
    inside = block("with inlined", f"if i >= {bound}:\n  f = 0\n  leave()", body, "f = 1")
    return stepping(inside + "if f != 1:\n  break", "True")


def table_walk(body, table="a"):
    return stepping(body, f"i < 9 and {table}[i] < 8")


# A program whose first and last loops fuse, and the nearest one where they must not.
CASES = {
    "continue": (both(lambda body: counted(f"if a[i] > 0:\n  continue\n{body}")), counted(FILL) + capped(USE)),
    "while true": (
        both(lambda body: stepping(f"if i >= n:\n  break\n{body}", "True")),
        both(lambda body: stepping(f"{body}\nif i >= n:\n  break\nb[i] += 1", "True")),
    ),
    "a flag": (both(flagged), flagged(FILL) + flagged(USE, "3")),
    "a cap and a break": (both(capped), capped(FILL) + capped(USE, "n + 1")),
    "a cap and a conjunction": (
        capped(FILL) + stepping(USE, "i < n and i < 5"),
        capped(FILL) + stepping(USE, "i < n or i < 5"),
    ),
    "testing last": (both(do_while), do_while(FILL) + do_while(USE, "3")),
    "specialization constants": (both(counted, "N * 2 - 1"), counted(FILL, "N") + counted(USE, "M")),
    "a chosen bound": (
        both(counted, "n if n < 4 else 2"),
        counted(FILL, "n if n < 4 else 2") + counted(USE, "n if n < 4 else 3"),
    ),
    "counting from one": (
        counted(FILL) + stepping("c[i] = b[i - 1]", "i <= n", start=1),
        counted(FILL) + stepping("c[i] = b[i - 1]", "i <= n"),
    ),
    "counting the other way": (
        counted(FILL) + counted("c[i] = 1", "n, 0, -1"),
        counted(FILL) + counted("c[i] = 1", "n - 1, -1, -1"),  # which wraps around at the least n
    ),
    "doubling": (
        stepping("s += a[i]", "i < n", "i *= 2", 1) + stepping("c[i] = 1", "i < n", "i *= 2", 1),
        stepping("s += a[i]", "i < n", "i *= 2", 1) + stepping("c[i] = 1", "i < n", "i *= 3", 1),
    ),
    "a step in each branch": (
        both(stepping, "i < n", "if a[i] > 0:\n  i += 1\nelse:\n  i += 1"),
        both(stepping, "i < n", "if b[i] > 0:\n  i += 1\nelse:\n  i += 2"),
    ),
    "a table of constants": (both(stepping, "(a[i] & 3) * (9 - i) > 0"), both(stepping, "(b[i] & 3) * (9 - i) > 0")),
    "a vector's part": (counting_in("p.x"), counting_in("p.x").replace("range(n)", "range(p.y + 1, n)", 1)),
    "a global": (counting_in("state"), counting_in("state").replace("* 2", "* f(0)") + "def f(x):\n  return state"),
    "a global, with a return in a loop": (
        counting_in("state") + counted("state += 1\nif a[i] > 5:\n  return"),
        counting_in("state", "if n > 2:\n  return\n"),
    ),
    "equal guards": (both(guarded), both(guarded, "b[0] > 0")),
    "compound guards": (both(guarded, "n > 1 and n < 5"), guarded(FILL) + guarded(USE, "n > 2")),
    "macros": (
        both(lambda body: block("with once", counted(body))),
        block("with once", "if n > 1:\n  break", counted(FILL)) + counted(USE),
    ),
    "an inlined function": (
        counted(FILL) + block("with inlined", counted(USE), "if n > 1:\n  leave()", "s = 4"),
        counted(FILL) + block("with inlined", "if n > 1:\n  leave()", counted(USE)),
    ),
    "a loop between": (
        counted(FILL) + counted("s += a[i]", "3") + counted("c[i] = b[i] + s"),
        counted(FILL) + counted("s += b[i]", "3") + counted("c[i] = b[i] + s"),
    ),
    "a loop that sinks": (
        counted(FILL) + counted("s += b[i]", "3") + counted(USE),
        counted(FILL) + counted("b[i] = 0", "3") + counted(USE),
    ),
}


def transformed(source, transform, style):
    module = shader(f"s = 1\np.y = 0\n{source}\nc[99] = s", style=style)
    before = [run(module, n) for n in (0, 2, 7)]
    result = transform(module)
    module = spirv.read(spirv.write(module))
    spirv.validate(module)
    assert [run(module, n) for n in (0, 2, 7)] == before, source
    return result


@pytest.mark.parametrize("style", ["glslang -gVS", "slang -O0"])
@pytest.mark.parametrize("name", CASES)
def test_fuses_and_refuses_its_neighbour(name, style):
    fusable, unfusable = (transformed(source, spirv.fuse_loops, style) for source in CASES[name])
    assert any(decision.refusal is None for decision in fusable), [*map(str, fusable)]
    assert unfusable and all(decision.refusal for decision in unfusable)


def normalise(module):
    spirv.promote_locals(module)
    return spirv.normalise_loops(spirv.analyse(module, module.functions[0]))


@pytest.mark.parametrize("source", [counted(FILL), stepping(FILL, "True", "i += 1\nif not i < n:\n  break")])
def test_all_compilers_give_one_form(source):
    def form(style):
        analysis = transformed(source, normalise, style)
        return [[each.op for each in (*analysis.work(block), block.terminator)] for block in analysis.flow.order]

    (ops, *others) = ([op for block in form(style) for op in block if op != "OpBranch"] for style in STYLES)
    assert all(other == ops for other in others) and "OpSwitch" not in ops


def test_a_function_keeps_its_branches_if_nothing_fuses():
    module = shader(counted(FILL) + counted("c[i] = b[i + 1]"), style="slang -O0")
    blocks = [block.id for block in module.functions[0].blocks]
    assert spirv.fuse_loops(module)[0].refusal
    assert [block.id for block in module.functions[0].blocks] == blocks


@pytest.mark.parametrize("source", ["k = -1\nb[k] = 1", "k = -1\nif n > 1:\n  k = -1\nb[k] = 1"])
def test_no_subscript_becomes_a_negative_constant(source):
    analysis = transformed(counted(FILL) + source, normalise, "glslang")
    chains = [each for each in analysis.function.instructions() if each.op == "OpAccessChain"]
    assert -1 not in [analysis.declarations.integer(chain.operands[-1]) for chain in chains]


@pytest.mark.parametrize(("last", "stays"), [("t[0][0] = 1", False), ("atomic_add(b[0], -1)", True)])
def test_a_lock_is_released_before_its_loop_is_left(last, stays):
    analysis = transformed(stepping(f"if i > 2:\n  {last}\n  break", "True"), normalise, "slang")
    assert (
        any(access.writes for each in analysis.loops[0].instructions() for access in analysis.accesses[each]) == stays
    )


def test_debug_lines_follow_their_instructions():
    def lines(module):
        analysis = spirv.analyse(module, module.functions[0])
        shared = (each for each, found in analysis.accesses.items() if found and not found[0].region.is_local)
        return {(each.op, each.id, each.operands[0]): analysis.lines[each] for each in shared}

    module = shader(counted(FILL) + "c[-1] = a[0]\nc[-2] = b[0]\n" + counted(USE), style="slang -O0 -gVS")
    before = lines(module)
    assert spirv.fuse_loops(module)[0].refusal is None
    assert lines(module) == before and set(before.values()) == {2, 3, 4, 6}


def test_a_load_that_could_fail_is_not_taken_out_of_its_condition():
    text = spirv.disassemble(normalise(shader(table_walk(FILL))).declarations.module)
    assert "OpSelectionMerge" in text and "OpLogicalAnd" not in text


def random_flow(rng, depth, jumps):
    """Statements that nest and jump in every way. Each loop counts in a variable of its own, so it ends."""
    parts = []
    for _ in range(rng.randint(1, 3)):
        test = rng.choice(("a[s & 7] > 0", "n > 1", "n > 1", "s & 1 == 0", "n > 0 and s > 9", "True"))
        test, counter, kind = test.replace("s & 1", "(s & 1)"), f"i{depth}", rng.randrange(10 if depth < 3 else 2)
        in_loop = ("break", "continue")

        def inner(*allowed):
            return random_flow(rng, depth + 1, allowed)

        if kind == 0:
            parts.append(f"s = s * 3 + {rng.randrange(9)}")
        elif kind == 1:
            parts.append(
                block(f"if {test}", *["b[s & 7] += 1"] * rng.randrange(2), rng.choice((*jumps, *jumps, "return")))
            )
        elif kind in (2, 3):
            parts.append(block(f"if {test}", inner(*jumps)) + block("else", inner(*jumps)) * (kind == 3))
        elif kind in (4, 5):
            parts.append(block(f"for {counter} in range({rng.choice('n2')})", inner(*in_loop)))
        elif kind == 6:
            last = f"if not {counter} < 2:\n  break"
            parts.append(f"{counter} = 0\n" + block("while True", f"{counter} += 1", inner(*in_loop), last))
        elif kind == 9 and "break" in jumps:
            flag = f"f{depth}"
            early = block(f"if {test}", f"{flag} = {rng.randrange(2)}", "leave()")
            parts.append(block("with inlined", early, inner("leave()"), f"{flag} = {rng.randrange(2)}"))
            parts[-1] = f"{flag} = 1\n{parts[-1]}if {flag} != 1:\n  break"
        elif kind == 7:
            parts.append(block("with once", inner(*in_loop)))
        else:
            parts.append(block("with inlined", inner("leave()")))
    if jumps and rng.random() < 0.2:
        parts.append(rng.choice(jumps))
    return "\n".join(part.rstrip("\n") for part in parts)


def check_random_flow(seed):
    source, style = random_flow(random.Random(seed), 0, ()), STYLES[seed % len(STYLES)]
    transformed(source, spirv.fuse_loops, style)
    analysis = transformed(source, normalise, style)
    module = analysis.declarations.module
    once = re.sub(r"%\d+", "%", spirv.disassemble(module, header=False))
    spirv.normalise_loops(analysis)
    assert re.sub(r"%\d+", "%", spirv.disassemble(module, header=False)) == once
    return module


def test_random_control_flow():
    for seed in range(15):
        check_random_flow(seed)
