"""A quick sample. `random_programs/checking.py` runs as many as you like."""

import pytest
from backends.gpu.targets import CUDA, VULKAN, available
from random_programs.checking import check

SEEDS = {"cuda-sim": range(100, 115), "vulkan": range(200, 208)}  # fewer where the CPU stands in for a GPU


@pytest.mark.parametrize("parameter", ["cpu", *CUDA, *VULKAN])
def test_every_target_agrees_with_the_interpreter(parameter):
    target = available(parameter)
    for number in SEEDS.get(parameter, range(50)):
        check(number, target, large=0.2, levels=number % 5 == 0)
