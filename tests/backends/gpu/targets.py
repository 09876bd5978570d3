"""The GPU targets as parameters of tests. Each that ends in `-gpu`, and `cuda`, is real hardware."""

import pytest

import fusewright as fw
from fusewright.backends.cuda.driver import find_capability
from fusewright.backends.vulkan.discovery import physical_device

CUDA = ["cuda-sim", "cuda"]
VULKAN = ["vulkan", "vulkan-gpu"]


def obstacle(parameter):
    """Why its tests cannot run here, if they cannot."""
    if parameter == "cuda" and find_capability(0) is None:
        return "needs a real GPU"
    if parameter in VULKAN:
        try:
            kind = physical_device(0).kind
        except fw.Error as error:
            return str(error) if parameter == "vulkan" else "needs a real GPU"
        if (kind == "CPU") != (parameter == "vulkan"):
            return "needs a real GPU" if kind == "CPU" else "runs on the real GPU instead"
    return None


def available(parameter):
    """The target's name, unless the test has to be skipped."""
    if reason := obstacle(parameter):
        pytest.skip(reason)
    return parameter.removesuffix("-gpu")


def need_subnormals(target):
    """Without the float control, a Vulkan driver is free to flush them, as lavapipe does not."""
    if (
        target == "vulkan"
        and physical_device(0).kind != "CPU"
        and 32 not in physical_device(0).features.preserves_subnormals
    ):
        pytest.skip("this GPU may flush subnormals")


def fixtures(parameters):
    """`target` and `client`, for a conftest.py."""

    @pytest.fixture(params=parameters)
    def target(request):
        return available(request.param)

    @pytest.fixture
    def client(target):
        with fw.Client(target) as client:
            yield client

    return target, client
