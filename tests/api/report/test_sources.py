"""Python lines, from the program's text through the rewrites to the report."""

import inspect

import numpy as np
import pytest
from programs import program

import fusewright as fw

LIBRARY = "/env/lib/python3.12/site-packages/layers.py"
FRAMES = f"""HloModule m
FileNames
1 "train.py"
2 "{LIBRARY}"
FileLocations
1 {{file_name_id=1 line=90}}
2 {{file_name_id=1 line=7}}
3 {{file_name_id=2 line=140}}
4 {{file_name_id=2 line=55}}
StackFrames
1 {{file_location_id=1 parent_frame_id=%d}}
2 {{file_location_id=2 parent_frame_id=%d}}
3 {{file_location_id=3 parent_frame_id=%d}}
4 {{file_location_id=4 parent_frame_id=%d}}
ENTRY main {{ x = f32[4] parameter(0) r = sine(x), metadata={{stack_frame_id=4}} }}
"""
LOCATIONS = f"""
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
  %r = stablehlo.sine %x : tensor<4xf32> loc(#whole)
  return %r : tensor<4xf32>
}}
#outer = loc(callsite("f"("train.py":7:1) at "<module>"("train.py":90:1)))
#whole = loc("jit(f)/sin"(callsite("g"("{LIBRARY}":55:1) at callsite("h"("{LIBRARY}":140:1) at #outer))))
"""


def ops(text):
    return [op for step in fw.compile(text).explain().steps for op in step.ops]


@pytest.mark.parametrize("text", [FRAMES % (0, 1, 2, 3), FRAMES % (1, 2, 3, 4), LOCATIONS])
def test_a_librarys_line_comes_with_the_users_innermost_line(text):
    (op,) = ops(text)
    assert (op.source.file, op.source.line) == ("train.py", 7)
    assert (op.library_source.file, op.library_source.line) == (LIBRARY, 55)
    assert "caller" not in str(fw.parse(text))


def test_an_op_without_a_line_takes_that_of_its_call():
    callee = (
        'f { p = f32[4] parameter(0) bare = sine(p) r = cosine(bare), metadata={source_file="f.py" source_line=2} }'
    )
    calls = (
        f'{to} = f32[4] call({of}), to_apply=f, metadata={{source_file="m.py" source_line={line}}}'
        for of, to, line in [("x", "y", 10), ("y", "z", 11)]
    )
    found = ops(program("\n".join(["x = f32[4] parameter(0)", *calls]), callee))
    assert [(op.source.file, op.source.line) for op in found] == [("m.py", 10), ("f.py", 2), ("m.py", 11), ("f.py", 2)]


@pytest.mark.parametrize(("name", "line", "text"), [("m.py", 2, "y = -x"), ("m.py", 99, ""), ("notes.txt", 2, "")])
def test_only_python_files_are_quoted(tmp_path, name, line, text):
    (tmp_path / name).write_text("def f(x):\n    y = -x\n")
    metadata = f'metadata={{source_file="{tmp_path / name}" source_line={line}}}'
    (op,) = ops(program(f"x = f32[4] parameter(0) r = negate(x), {metadata}"))
    assert (op.source.line, op.source.text) == (line, text)


def test_the_text_says_how_to_get_lines_and_keeps_control_characters_from_the_terminal():
    text = program("x = f32[4] parameter(0) r = negate(x)%s")
    assert "debug_info=True" in str(fw.compile(text % "").explain())
    shown = str(fw.compile(text % ', metadata={source_file="a\\033[2J\\000.py" source_line=1}').explain())
    assert "debug_info" not in shown
    assert "a\\x1b[2J\\x00.py:1" in shown


@pytest.mark.parametrize("form", ["stablehlo", "hlo", "optimized"])
def test_lines_from_jax_survive_inlining_expansion_and_loops(form):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy

    def f(x):
        a = jnp.where(x > 0, x, 1.0)  # select
        b = jnp.tanh(a @ a)  # dot tanh
        c = jax.lax.fori_loop(0, 20, lambda _, v: jnp.sin(v), b)  # sine
        return jnp.sort(c)  # sort

    lowered = jax.jit(f).lower(np.ones((8, 8), np.float32))
    text = lowered.compile().as_text() if form == "optimized" else lowered.as_text(dialect=form, debug_info=True)
    lines, first = inspect.getsourcelines(f)
    expected = {
        opcode: (first + n, line.strip()) for n, line in enumerate(lines) for opcode in line.partition("#")[2].split()
    }
    found = {op.opcode: op.source for op in reversed(ops(text))}
    assert {opcode: (found[opcode].line, found[opcode].text) for opcode in expected} == expected
