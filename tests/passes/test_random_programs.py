"""Set FUSEWRIGHT_FUZZ_SECONDS to go on with new seeds for that long."""

import itertools
import os
import random
import time

import numpy as np
import pytest
from backends.gpu.targets import CUDA, VULKAN, available
from hypothesis import given, note, seed, settings
from hypothesis import strategies as st
from random_programs import Program

import fusewright as fw

PROGRAMS = {"cuda-sim": 40, "vulkan": 20}  # fewer where the CPU stands in for a GPU


def check(number, target):
    choices = random.Random(number)
    program = Program(choices)
    note(program.text)
    before = [arg.copy() for arg in program.args]
    expected = fw.compile(program.text, target="interpreter")(*program.args)
    options = {"threads": choices.choice([1, 2, 5])} if target == "cpu" else {}
    executable = fw.compile(program.text, target=target, **options)
    for _ in range(2):
        for got, wanted in zip(executable(*program.args), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
    for arg, original in zip(program.args, before):
        np.testing.assert_array_equal(arg, original)


@pytest.mark.parametrize("parameter", ["cpu", *CUDA, *VULKAN])
def test_every_target_agrees_with_the_interpreter(parameter):
    numbers = given(st.integers(0, 2**48), st.just(available(parameter)))
    deadline = time.monotonic() + float(os.environ.get("FUSEWRIGHT_FUZZ_SECONDS", 0))
    for round_number in itertools.count():
        seed(round_number)(settings(max_examples=PROGRAMS.get(parameter, 120))(numbers(check)))()
        if time.monotonic() >= deadline:
            break
