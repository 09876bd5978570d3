"""Kernels with cooperative matrices, which lavapipe cannot run, before a spirv-val that is new enough to know them."""

from dataclasses import replace

import pytest
from backends.gpu.test_tensor_cores import product
from backends.vulkan.check_modules import DEVICES, complaint
from backends.vulkan.test_emitter import compiled

from fusewright.ir.graph.dtypes import BF16, F16, S8


@pytest.mark.parametrize("features", [{"shuffle_threads": 32}, {"storage16": False}, {"group_threads": 256}])
@pytest.mark.parametrize(("left", "right"), [(1, 0), (0, 1)])
@pytest.mark.parametrize(("t", "total"), [("bf16", "bf16"), ("f16", "f32"), ("s8", "s32")])
def test_khronoss_validator_accepts_them(t, total, left, right, features):
    device = replace(DEVICES["most"], matrix_types=(F16, BF16, S8), shared_bytes=1 << 16, **features)
    kernels = compiled(product(t, t, total, (4096, 44, 4095), left, right), device).kernels
    (module,), (launch,) = kernels.modules.values(), kernels.entries.values()
    assert launch.threads <= device.group_threads
    assert b"SPV_KHR_cooperative_matrix" in module
    assert complaint(module) is None
