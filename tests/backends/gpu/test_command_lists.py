"""How steps are cut into command lists, and which steps of a command list may run together."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import checked, counted_loop, program
from random_programs import Program

import fusewright as fw
from fusewright.api.report.timing import time_steps
from fusewright.backends.cuda.simulated import SimulatedGpu
from fusewright.backends.gpu import script
from fusewright.backends.gpu.actions import Actions, possible_extents
from fusewright.backends.gpu.command_lists import CommandList
from fusewright.backends.gpu.script import Command, Decision
from fusewright.ir.program.steps import Loop, walk, working_steps


def launch(position, reads, writes):
    return Command(None, (*reads, *writes), tuple(writes), position)


def lists(steps, temporaries):
    found = []
    Actions(possible_extents(steps, 2, temporaries), found.append, lambda *_: None).sequence(steps)
    return found


def waves(steps, temporaries=()):
    """Buffers 0 and 1 are the caller's."""
    (listed,) = lists(steps, temporaries)
    return [[command.position for command in wave] for wave in listed.waves()]


APART, OVERLAPPING = [(0, 64), (64, 64), (128, 64)], [(0, 64), (64, 64), (32, 16)]


@pytest.mark.parametrize(
    ("steps", "temporaries", "expected"),
    [
        ([launch(0, [0], [2]), launch(1, [0], [3])], APART, [[0, 1]]),
        ([launch(0, [0], [2]), launch(1, [2], [3])], APART, [[0], [1]]),
        ([launch(0, [2], [1]), launch(1, [0], [2])], APART, [[0], [1]]),
        ([launch(0, [0], [2]), launch(1, [2], [1]), launch(2, [0], [4])], APART, [[0, 2], [1]]),
        ([launch(0, [0], [2]), launch(1, [2], [1]), launch(2, [0], [4])], OVERLAPPING, [[0], [1], [2]]),
        ([launch(0, [0], [2]), script.Swap(2, 3), launch(1, [3], [1])], APART, [[0], [1]]),
        # From one trip to the next, buffer 3 has the memory of buffer 2, which buffer 4 overlaps.
        ([launch(0, [3], [1]), launch(1, [0], [4]), script.Swap(2, 3)], OVERLAPPING, [[0], [1]]),
        ([launch(0, [3], [1]), launch(1, [0], [4])], OVERLAPPING, [[0, 1]]),
    ],
)
def test_only_steps_that_meet_in_memory_wait(steps, temporaries, expected):
    assert waves(steps, temporaries) == expected


EXTENTS = st.lists(st.lists(st.integers(0, 12), min_size=2, max_size=2).map(sorted), min_size=1, max_size=2)
BUFFERS = st.lists(st.integers(0, 5), max_size=2)


@given(st.lists(EXTENTS, min_size=6, max_size=6), st.lists(st.tuples(BUFFERS, BUFFERS), max_size=8))
def test_each_command_is_in_the_first_wave_after_all_that_it_depends_on(extents, uses):
    commands = [launch(n, reads, writes) for n, (reads, writes) in enumerate(uses)]
    wave_of = {
        command.position: n for n, wave in enumerate(CommandList(commands, None, extents).waves()) for command in wave
    }

    def meet(first, second):
        pairs = itertools.product(*([extent for n in buffers for extent in extents[n]] for buffers in (first, second)))
        return any(max(a[0], b[0]) < min(a[1], b[1]) for a, b in pairs)

    for n, command in enumerate(commands):
        needed = [old for old in commands[:n] if meet(old.writes, command.buffers) or meet(old.buffers, command.writes)]
        assert wave_of[n] == max((wave_of[old.position] + 1 for old in needed), default=0)


def test_a_trip_of_a_loop_is_one_command_list_with_its_decision():
    steps = [
        launch(0, [0], [2]),
        script.Loop([launch(2, [2], [3])], Decision(3, 1), [launch(3, [2], [2])]),
        launch(4, [2], [1]),
    ]
    found = [([command.position for command in listed.commands], listed.decision) for listed in lists(steps, APART)]
    assert found == [([0, 2], Decision(2, 1)), ([3, 2], Decision(1, 1)), ([4], None)]


def test_programs_are_right_with_each_wave_run_backwards(monkeypatch):
    plain, moved = SimulatedGpu.prepare, []

    def prepare(gpu, module, listed):
        commands = [command for wave in listed.waves() for command in reversed(wave)]
        moved.append(commands != listed.commands)
        return plain(gpu, module, listed._replace(commands=commands))

    monkeypatch.setattr(SimulatedGpu, "prepare", prepare)
    for seed in range(100, 112):
        generated = Program(random.Random(seed))
        checked(generated.text, *generated.args, target="cuda-sim")
    assert sum(moved) >= 3


def test_a_loop_in_the_test_of_a_loop(target):
    body = "x = get-tuple-element(s), index=1\nf = reverse(x), dimensions={0}\nr = tuple(next, add(x, f))"
    inner = counted_loop("s32[3000]", 2, body)
    small = """small {
      x = s32[3000] parameter(0)
      w = while(tuple(s32[] constant(0), x)), condition=test, body=body
      y = get-tuple-element(w), index=1
      most = reduce(y, s32[] constant(0)), dimensions={0}, to_apply=max_s32
      r = compare(most, s32[] constant(100)), direction=LT
    }"""
    double = "double { x = s32[3000] parameter(0) r = add(x, x) }"
    text = program("x = s32[3000] parameter(0)\nr = while(x), condition=small, body=double", inner, small, double)
    assert checked(text, np.ones(3000, np.int32), target=target)(np.ones(3000, np.int32))[0] == 32


def test_each_step_is_timed_as_often_as_it_runs(target, monkeypatch):
    monkeypatch.setattr("fusewright.runtime.custom_calls._REGISTERED", {})
    fw.register_custom_call("same", lambda x: x)
    body = 'x = get-tuple-element(s), index=1\ny = f32[9000] custom-call(x), custom_call_target="same"\n'
    loop = counted_loop("f32[9000]", 3, body + "r = tuple(next, add(y, y))")
    entry = "x = f32[9000] parameter(0)\nr = while(tuple(s32[] constant(0), x)), condition=test, body=body"
    executable = fw.compile(program(entry, loop), target=target)
    compilation = executable._backend.compile(fw.parse(program(entry, loop)))
    times = time_steps(executable._names, lambda: executable(np.ones(9000, np.float32)))
    (repeated,) = (step for step in walk(compilation.program.steps) if isinstance(step, Loop))
    for step, (seconds, count) in zip(working_steps(compilation.program), times, strict=True):
        assert count == 3 or step not in repeated.body
        assert (seconds > 0) == (count > 0) and seconds < 60
