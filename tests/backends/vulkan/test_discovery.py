import ctypes
import os
import types

import numpy as np
import pytest
from runtime.programs import SCALE, in_new_process

import fusewright as fw
from fusewright.backends.vulkan import api, device, discovery, driver
from fusewright.backends.vulkan import structures as vk
from fusewright.backends.vulkan.features import BASELINE
from fusewright.options import Options

X = np.float32([1, 2, 3, 4])


@pytest.fixture
def afresh(monkeypatch):
    monkeypatch.setattr(discovery, "_find", discovery._find.__wrapped__)
    monkeypatch.setattr(driver, "_open", driver._open.__wrapped__)


@pytest.mark.parametrize(
    ("library", "cause"), [("libnone.so", "was not found: install libvulkan1"), ("libm.so.6", "older than Vulkan 1.2")]
)
def test_compiling_needs_no_loader_and_the_first_call_says_what_to_install(afresh, monkeypatch, library, cause):
    monkeypatch.setattr(api, "LOADER", library)
    assert device.find_features(Options("vulkan")) is BASELINE
    square = fw.compile(SCALE, target="vulkan")
    assert "OpFMul" in square.emit("spirv")
    with pytest.raises(fw.Error, match=cause):
        square(X)


def test_no_driver(target, tmp_path):
    script = """
        import fusewright as fw
        try:
            fw.Client("vulkan").put(1.0)
        except fw.Error as error:
            print(error)
    """
    nothing = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(tmp_path / "none.json"))
    said = in_new_process(script, env=os.environ | nothing)
    assert said.startswith("Vulkan has no driver with a device") and "mesa-vulkan-drivers" in said


def test_a_discrete_gpu_that_can_be_used_is_the_default(afresh, monkeypatch):
    found = [("CPU", None), ("discrete GPU", "it is old"), ("integrated GPU", None), ("discrete GPU", None)]
    devices = [types.SimpleNamespace(name=f"d{n}", kind=kind, obstacle=why) for n, (kind, why) in enumerate(found)]
    functions = types.SimpleNamespace(EnumeratePhysicalDevices=0, add_extensions=lambda _: None)
    monkeypatch.setattr(discovery, "Api", lambda: functions)
    monkeypatch.setattr(discovery, "_create_instance", lambda _: 0)
    monkeypatch.setattr(discovery, "listed", lambda *_: range(4))
    monkeypatch.setattr(discovery, "PhysicalDevice", lambda _, handle: devices[handle])
    assert [discovery.physical_device(n).name for n in range(3)] == ["d3", "d2", "d0"]
    with pytest.raises(fw.Error, match="vulkan:3, d1, cannot be used: it is old"):
        discovery.physical_device(3)


@pytest.mark.parametrize(
    ("function", "spoil", "obstacle"),
    [
        ("Properties", lambda found: setattr(found, "apiVersion", 1 << 22 | 1 << 12), "has Vulkan 1.1, and 1.2"),
        ("Features2", lambda found: setattr(found.next.next, "bufferDeviceAddress", 0), "bufferDeviceAddress"),
    ],
)
def test_what_a_device_lacks_is_named(target, monkeypatch, function, spoil, obstacle):
    real, name = discovery.physical_device(0), f"GetPhysicalDevice{function}"
    query = getattr(real.api, name)
    monkeypatch.setattr(real.api, name, lambda handle, found: (query(handle, found), spoil(found._obj)))
    assert obstacle in discovery.PhysicalDevice(real.api, real.handle).obstacle


def test_shuffles_need_full_subgroups(target, monkeypatch):
    real, listed = discovery.physical_device(0), discovery.listed

    def without_control(*args):
        return [x for x in listed(*args) if getattr(x, "extensionName", None) != b"VK_EXT_subgroup_size_control"]

    monkeypatch.setattr(discovery, "listed", without_control)
    assert discovery.PhysicalDevice(real.api, real.handle).features.shuffle_threads == 1
    assert real.features.shuffle_threads > 1 or real.kind != "CPU"


def test_the_loader_is_looked_for_in_the_usual_folders(target, monkeypatch, tmp_path):
    with open("/proc/self/maps") as maps:
        (tmp_path / "libvulkan.1.dylib").symlink_to(next(line for line in maps if "/libvulkan.so" in line).split()[-1])
    monkeypatch.setattr(api, "LOADER", "libvulkan.1.dylib")
    monkeypatch.setattr(api, "_FOLDERS", (str(tmp_path / "none"), str(tmp_path)))
    assert api.Api().CreateInstance


@pytest.mark.parametrize("offered", [[], [b"VK_KHR_portability_enumeration"]])
def test_portability_drivers_are_asked_for_if_the_loader_knows_of_them(monkeypatch, offered):
    def create(info, *_):
        names = ctypes.cast(info._obj.ppEnabledExtensionNames, ctypes.POINTER(ctypes.c_char_p))
        asked.append((info._obj.flags, names[: info._obj.enabledExtensionCount]))

    asked = []
    monkeypatch.setattr(discovery, "listed", lambda *_: [vk.ExtensionProperties(extensionName=x) for x in offered])
    discovery._create_instance(types.SimpleNamespace(CreateInstance=create, EnumerateInstanceExtensionProperties=0))
    assert asked == [(len(offered), offered)]


def test_a_portability_device_is_opened_as_one(target, monkeypatch):
    real, listed, subset = discovery.physical_device(0), discovery.listed, b"VK_KHR_portability_subset"

    def with_subset(function, element, *args):
        extra = [element(extensionName=subset)] if element is vk.ExtensionProperties else []
        return listed(function, element, *args) + extra

    monkeypatch.setattr(discovery, "listed", with_subset)
    found = discovery.PhysicalDevice(real.api, real.handle)
    assert subset in found.extensions and len(found.wanted_features()) == len(real.wanted_features())


def test_each_kind_of_64_bit_atomic_has_its_own_feature(target, monkeypatch):
    def as_on_intel(handle, found):
        query(handle, found)
        twelve = found._obj.next.next
        twelve.shaderBufferInt64Atomics, twelve.shaderSharedInt64Atomics = True, False

    real = discovery.physical_device(0)
    query = real.api.GetPhysicalDeviceFeatures2
    monkeypatch.setattr(real.api, "GetPhysicalDeviceFeatures2", as_on_intel)
    found = discovery.PhysicalDevice(real.api, real.handle)
    wanted = found.wanted_features()[2]
    assert found.features.int64_atomics and not found.features.shared_int64_atomics
    assert wanted.shaderBufferInt64Atomics and not wanted.shaderSharedInt64Atomics
