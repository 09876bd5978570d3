"""Set FUSEWRIGHT_FUZZ_SECONDS to go on with new seeds for that long."""

import itertools
import os
import random
import time

import numpy as np
from hypothesis import given, note, seed, settings
from hypothesis import strategies as st
from random_programs import Program

import fusewright as fw


def check(number):
    choices = random.Random(number)
    program = Program(choices)
    note(program.text)
    before = [arg.copy() for arg in program.args]
    expected = fw.compile(program.text, target="interpreter")(*program.args)
    executable = fw.compile(program.text, threads=choices.choice([1, 2, 5]))
    for _ in range(2):
        for got, wanted in zip(executable(*program.args), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
    for arg, original in zip(program.args, before):
        np.testing.assert_array_equal(arg, original)


def test_cpu_agrees_with_the_interpreter():
    deadline = time.monotonic() + float(os.environ.get("FUSEWRIGHT_FUZZ_SECONDS", 0))
    for round_number in itertools.count():
        seed(round_number)(settings(max_examples=120)(given(st.integers(0, 2**48))(check)))()
        if time.monotonic() >= deadline:
            break
