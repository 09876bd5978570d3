"""The system's Vulkan loader: its functions, with every status checked, and the constants that they take."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from fusewright.errors import Error, OutOfMemory

LOADER = "libvulkan.1.dylib" if sys.platform == "darwin" else "libvulkan.so.1"
# Where Vulkan's SDK and Homebrew put it on macOS, whose own search may reach neither.
_FOLDERS = ("/usr/local/lib", "/opt/homebrew/lib") if sys.platform == "darwin" else ()

# Named as in vulkan_core.h, without their `VK_`.
API_VERSION_1_2 = 1 << 22 | 2 << 12
INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR = 1
QUEUE_GRAPHICS_BIT, QUEUE_COMPUTE_BIT = 1, 2
SHADER_STAGE_COMPUTE_BIT = 0x20
SUBGROUP_FEATURE_SHUFFLE_BIT = 0x10
PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 2
SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE = 2
MEMORY_PROPERTY_DEVICE_LOCAL_BIT, MEMORY_PROPERTY_HOST_VISIBLE_BIT = 1, 2
MEMORY_PROPERTY_HOST_COHERENT_BIT, MEMORY_PROPERTY_HOST_CACHED_BIT = 4, 8
MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 2
BUFFER_USAGE_TRANSFER_SRC_BIT, BUFFER_USAGE_TRANSFER_DST_BIT = 1, 2
BUFFER_USAGE_STORAGE_BUFFER_BIT, BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 0x20, 0x20000
COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT = 4
PIPELINE_BIND_POINT_COMPUTE = 1
PIPELINE_STAGE_COMPUTE_SHADER_BIT, PIPELINE_STAGE_TRANSFER_BIT = 0x800, 0x1000
PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, PIPELINE_STAGE_HOST_BIT = 0x2000, 0x4000
ACCESS_SHADER_READ_BIT, ACCESS_SHADER_WRITE_BIT = 0x20, 0x40
ACCESS_TRANSFER_READ_BIT, ACCESS_TRANSFER_WRITE_BIT, ACCESS_HOST_READ_BIT = 0x800, 0x1000, 0x2000
SEMAPHORE_TYPE_TIMELINE = 1
QUERY_TYPE_TIMESTAMP = 2
QUERY_RESULT_64_BIT, QUERY_RESULT_WAIT_BIT = 1, 2
SCOPE_SUBGROUP_KHR = 3
COMPONENT_TYPE_FLOAT16_KHR, COMPONENT_TYPE_FLOAT32_KHR, COMPONENT_TYPE_BFLOAT16_KHR = 0, 1, 1000141000
COMPONENT_TYPE_SINT8_KHR, COMPONENT_TYPE_SINT32_KHR = 3, 5
TIMEOUT, ERROR_DEVICE_LOST = 2, -4

FAILURES = {
    -1: "ERROR_OUT_OF_HOST_MEMORY",
    -2: "ERROR_OUT_OF_DEVICE_MEMORY",
    -3: "ERROR_INITIALIZATION_FAILED",
    -4: "ERROR_DEVICE_LOST",
    -5: "ERROR_MEMORY_MAP_FAILED",
    -6: "ERROR_LAYER_NOT_PRESENT",
    -7: "ERROR_EXTENSION_NOT_PRESENT",
    -8: "ERROR_FEATURE_NOT_PRESENT",
    -9: "ERROR_INCOMPATIBLE_DRIVER",
    -10: "ERROR_TOO_MANY_OBJECTS",
    -13: "ERROR_UNKNOWN",
}
_OUT_OF_MEMORY = (-1, -2, -5, -10)

# The result and then the parameters: a status, void, a pointer, 32 bits, or 64 bits.
SIGNATURES = {
    "EnumerateInstanceExtensionProperties": "s ppp",
    "CreateInstance": "s ppp",
    "GetInstanceProcAddr": "p pp",
    "EnumeratePhysicalDevices": "s ppp",
    "EnumerateDeviceExtensionProperties": "s pppp",
    "GetPhysicalDeviceProperties": "v pp",
    "GetPhysicalDeviceProperties2": "v pp",
    "GetPhysicalDeviceFeatures2": "v pp",
    "GetPhysicalDeviceMemoryProperties": "v pp",
    "GetPhysicalDeviceQueueFamilyProperties": "v ppp",
    "CreateDevice": "s pppp",
    "GetDeviceQueue": "v piip",
    "CreateBuffer": "s pppp",
    "DestroyBuffer": "v plp",
    "GetBufferMemoryRequirements": "v plp",
    "GetBufferDeviceAddress": "l pp",
    "AllocateMemory": "s pppp",
    "FreeMemory": "v plp",
    "BindBufferMemory": "s plll",
    "MapMemory": "s plllip",
    "CreateShaderModule": "s pppp",
    "DestroyShaderModule": "v plp",
    "CreatePipelineLayout": "s pppp",
    "CreateComputePipelines": "s plippp",
    "DestroyPipeline": "v plp",
    "CreateCommandPool": "s pppp",
    "AllocateCommandBuffers": "s ppp",
    "FreeCommandBuffers": "v plip",
    "BeginCommandBuffer": "s pp",
    "EndCommandBuffer": "s p",
    "CmdBindPipeline": "v pil",
    "CmdPushConstants": "v pliiip",
    "CmdDispatch": "v piii",
    "CmdCopyBuffer": "v pllip",
    "CmdPipelineBarrier": "v piiiipipip",
    "CmdResetQueryPool": "v plii",
    "CmdWriteTimestamp": "v pili",
    "CreateQueryPool": "s pppp",
    "DestroyQueryPool": "v plp",
    "GetQueryPoolResults": "s pliilpli",
    "CreateSemaphore": "s pppp",
    "GetSemaphoreCounterValue": "s plp",
    "WaitSemaphores": "s ppl",
    "QueueSubmit": "s pipl",
}
# The loader exports none of an extension's.
EXTENSION_SIGNATURES = {"GetPhysicalDeviceCooperativeMatrixPropertiesKHR": "s ppp"}
_TYPES = {"s": ctypes.c_int32, "v": None, "p": ctypes.c_void_p, "i": ctypes.c_uint32, "l": ctypes.c_uint64}


class Api:
    """Has each function, without its `vk`."""

    def __init__(self) -> None:
        waiting, quick = _open_loader()
        for name, signature in SIGNATURES.items():
            # Recording a command is too short to be worth letting other threads run.
            function = getattr(quick if name.startswith("Cmd") else waiting, f"vk{name}", None)
            if function is None:
                raise Error(f"the Vulkan loader, {LOADER}, is older than Vulkan 1.2: install a newer one")
            self._bind(name, signature, function)

    def add_extensions(self, instance: int) -> None:
        """Each may be called only for a device that has it."""
        for name, signature in EXTENSION_SIGNATURES.items():
            if address := self.GetInstanceProcAddr(instance, f"vk{name}".encode()):
                self._bind(name, signature, ctypes.CFUNCTYPE(None)(address))

    def _bind(self, name: str, signature: str, function: Any) -> None:
        function.restype, *function.argtypes = (_TYPES[letter] for letter in signature.replace(" ", ""))
        if signature[0] == "s":
            function.errcheck = functools.partial(checked, name)
        setattr(self, name, function)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(f"vk{name} is not bound")


def _open_loader() -> tuple[ctypes.CDLL, ctypes.PyDLL]:
    for folder in ("", *_FOLDERS):
        with contextlib.suppress(OSError):
            path = os.path.join(folder, LOADER)
            return ctypes.CDLL(path), ctypes.PyDLL(path)
    cause = f"the vulkan target needs the Vulkan loader, {LOADER}, which was not found"
    raise Error(f"{cause}: install libvulkan1 (Debian, Ubuntu) or vulkan-loader (Fedora, Homebrew)")


def checked(name: str, status: int, *call: object) -> int:
    if status >= 0:
        return status
    cause = f"vk{name} failed with {f'VK_{FAILURES[status]}' if status in FAILURES else status}"
    if status == ERROR_DEVICE_LOST:
        cause += ": the driver has reset the GPU, perhaps since a kernel ran too long; only a new process can use it"
    raise (OutOfMemory if status in _OUT_OF_MEMORY else Error)(cause)


def made(function: Callable[..., Any], *args: Any) -> int:
    """The handle that a function gives through its last parameter. Structures are passed by reference."""
    handle = ctypes.c_uint64()
    function(*[ctypes.byref(x) if isinstance(x, ctypes.Structure) else x for x in args], ctypes.byref(handle))
    return handle.value


def listed(function: Callable[..., Any], element: Any, *args: Any) -> list[Any]:
    count = ctypes.c_uint32()
    function(*args, ctypes.byref(count), None)
    elements = (element * count.value)(*(element() for _ in range(count.value)))  # each with its `sType`
    function(*args, ctypes.byref(count), elements)
    return list(elements[: count.value])
