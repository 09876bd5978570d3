"""Khronos's validation layers, with their checks of synchronisation. They print what they find."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fusewright.backends.vulkan import api

HERE = Path(__file__).parent
LAYERS = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
}


def has_layers():
    class Layer(ctypes.Structure):
        _fields_ = (("name", ctypes.c_char * 256), ("rest", ctypes.c_uint32 * 66))

    layers = api.listed(ctypes.CDLL(api.LOADER).vkEnumerateInstanceLayerProperties, Layer)
    return LAYERS["VK_INSTANCE_LAYERS"].encode() in [layer.name for layer in layers]


def findings(*args):
    if not has_layers():
        pytest.skip("needs vulkan-validationlayers")
    environment = os.environ | LAYERS | {"PYTHONPATH": os.pathsep.join([str(HERE.parents[1]), *sys.path])}
    command = [sys.executable, "-P", HERE / "workout.py", *args]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done.stdout


def test_they_report_nothing(target):
    assert findings() == ""


def test_they_report_a_missing_barrier(target):
    assert "SYNC-HAZARD-READ-AFTER-WRITE" in findings("--without-barriers")
