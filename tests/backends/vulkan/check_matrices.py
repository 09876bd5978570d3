"""Kernels with cooperative matrices, which lavapipe cannot run, before a spirv-val that is new enough to know them."""

from dataclasses import replace

import pytest
from backends.gpu.test_tensor_cores import product
from backends.vulkan.check_modules import DEVICES, complaint
from backends.vulkan.test_emitter import compiled

from fusewright.ir.graph.dtypes import BF16, F16, S8


@pytest.mark.parametrize("threads", [32, 64])
@pytest.mark.parametrize(("left", "right"), [(1, 0), (0, 1)])
@pytest.mark.parametrize(("t", "total"), [("bf16", "bf16"), ("f16", "f32"), ("s8", "s32")])
def test_khronoss_validator_accepts_them(t, total, left, right, threads):
    device = replace(DEVICES["most"], shuffle_threads=threads, matrix_types=(F16, BF16, S8))
    (module,) = compiled(product(t, t, total, (136, 44, 72), left, right), device).kernels.modules.values()
    assert b"SPV_KHR_cooperative_matrix" in module
    assert complaint(module) is None
