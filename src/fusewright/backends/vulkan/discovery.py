"""The devices that the loader finds, and what each can do."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from ctypes import byref
from typing import Any

from fusewright.backends.vulkan import api
from fusewright.backends.vulkan import structures as vk
from fusewright.backends.vulkan.api import Api, listed, made
from fusewright.backends.vulkan.features import Features
from fusewright.errors import Error
from fusewright.ir.graph.dtypes import BF16, F16, S8, DType
from fusewright.ir.kernel.ir import MATRIX_SIDE, matrix_terms

# By VkPhysicalDeviceType, with the most wanted first.
_KINDS = {2: "discrete GPU", 1: "integrated GPU", 3: "virtual GPU", 0: "other", 4: "CPU"}
# A driver that lacks some of Vulkan, as MoltenVK does, is listed and opened only for those who ask with these.
_PORTABILITY_ENUMERATION, _PORTABILITY_SUBSET = b"VK_KHR_portability_enumeration", b"VK_KHR_portability_subset"
_EXTENSIONS = {  # by the structure of each one's features
    vk.PhysicalDeviceShaderAtomicFloatFeaturesEXT: b"VK_EXT_shader_atomic_float",
    vk.PhysicalDeviceSubgroupSizeControlFeatures: b"VK_EXT_subgroup_size_control",
    vk.PhysicalDeviceCooperativeMatrixFeaturesKHR: b"VK_KHR_cooperative_matrix",
    vk.PhysicalDeviceShaderBfloat16FeaturesKHR: b"VK_KHR_shader_bfloat16",
}
_MATRIX_COMPONENTS = {  # of the factors, and of the sums
    F16: (api.COMPONENT_TYPE_FLOAT16_KHR, api.COMPONENT_TYPE_FLOAT32_KHR),
    BF16: (api.COMPONENT_TYPE_BFLOAT16_KHR, api.COMPONENT_TYPE_FLOAT32_KHR),
    S8: (api.COMPONENT_TYPE_SINT8_KHR, api.COMPONENT_TYPE_SINT32_KHR),
}
_INSTALL_DRIVER = (
    "install your GPU's: mesa-vulkan-drivers for AMD and Intel, which has one for CPUs too, NVIDIA's, or molten-vk"
)

_finding = threading.Lock()


class PhysicalDevice:
    """One with an `obstacle` has only its name and kind."""

    def __init__(self, functions: Api, handle: int) -> None:
        self.api, self.handle = functions, handle
        self.is_inherited = False  # by the child of a fork, which has none of the driver's threads
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_inherited", True))
        basics = vk.PhysicalDeviceProperties()
        functions.GetPhysicalDeviceProperties(handle, byref(basics))
        self.name: str = basics.deviceName.decode(errors="replace")
        self.kind = _KINDS.get(basics.deviceType, "other")
        self.version = f"{basics.apiVersion >> 22 & 0x7F}.{basics.apiVersion >> 12 & 0x3FF}"
        self.tick_seconds: float = basics.limits.timestampPeriod * 1e-9
        self.obstacle: str | None = None
        families = listed(functions.GetPhysicalDeviceQueueFamilyProperties, vk.QueueFamilyProperties, handle)
        computing = [n for n, family in enumerate(families) if family.queueFlags & api.QUEUE_COMPUTE_BIT]
        if basics.apiVersion < api.API_VERSION_1_2:
            self.obstacle = f"its driver has Vulkan {self.version}, and 1.2 is needed"
        elif not computing:
            self.obstacle = "it has no queue for compute shaders"
        else:
            # A queue that cannot draw does not hold up the display.
            self.family = min(computing, key=lambda n: families[n].queueFlags & api.QUEUE_GRAPHICS_BIT)
            self.timestamp_bits: int = families[self.family].timestampValidBits
            self._query(basics.limits)

    def _query(self, limits: Any) -> None:
        offered = listed(self.api.EnumerateDeviceExtensionProperties, vk.ExtensionProperties, self.handle, None)
        names = {extension.extensionName for extension in offered}
        self.extensions = [name for name in (*_EXTENSIONS.values(), _PORTABILITY_SUBSET) if name in names]

        core, driver = vk.PhysicalDeviceVulkan11Properties(), vk.PhysicalDeviceDriverProperties()
        floats = vk.PhysicalDeviceFloatControlsProperties()
        buffers = vk.PhysicalDeviceMaintenance4Properties()
        optional = [buffers] * (b"VK_KHR_maintenance4" in names)
        properties = chain([vk.PhysicalDeviceProperties2(), core, driver, floats, *optional])
        self.api.GetPhysicalDeviceProperties2(self.handle, byref(properties))
        self.driver = f"{driver.driverName.decode(errors='replace')} {driver.driverInfo.decode(errors='replace')}"

        memory = vk.PhysicalDeviceMemoryProperties()
        self.api.GetPhysicalDeviceMemoryProperties(self.handle, byref(memory))
        # Each type's flags, and the size of its heap.
        self.memory_types: list[tuple[int, int]] = [
            (kind.propertyFlags, memory.memoryHeaps[kind.heapIndex].size)
            for kind in memory.memoryTypes[: memory.memoryTypeCount]
        ]
        self.memory_bytes = max(n for flags, n in self.memory_types if flags & api.MEMORY_PROPERTY_DEVICE_LOCAL_BIT)

        first, eleven = vk.PhysicalDeviceFeatures2(), vk.PhysicalDeviceVulkan11Features()
        twelve, atomics = vk.PhysicalDeviceVulkan12Features(), vk.PhysicalDeviceShaderAtomicFloatFeaturesEXT()
        subgroups = vk.PhysicalDeviceSubgroupSizeControlFeatures()
        matrices, bfloats = (
            vk.PhysicalDeviceCooperativeMatrixFeaturesKHR(),
            vk.PhysicalDeviceShaderBfloat16FeaturesKHR(),
        )
        chained = chain([first, eleven, twelve, *self._of_extensions(atomics, subgroups, matrices, bfloats)])
        self.api.GetPhysicalDeviceFeatures2(self.handle, byref(chained))
        if not twelve.bufferDeviceAddress:
            self.obstacle = "it lacks the feature bufferDeviceAddress"

        def widths(control: str) -> tuple[int, ...]:
            return tuple(bits for bits in (16, 32, 64) if getattr(floats, f"shader{control}Float{bits}"))

        shuffles = (
            core.subgroupSupportedStages & api.SHADER_STAGE_COMPUTE_BIT
            and core.subgroupSupportedOperations & api.SUBGROUP_FEATURE_SHUFFLE_BIT
            and subgroups.computeFullSubgroups  # or else a driver may leave any lanes of a subgroup inactive
        )
        # With the memory model that they need, atomics need its device scope.
        has_matrices = shuffles and core.subgroupSize <= 64 and matrices.cooperativeMatrix
        has_matrices = has_matrices and twelve.vulkanMemoryModel and twelve.vulkanMemoryModelDeviceScope
        has_type = {F16: twelve.shaderFloat16, BF16: bfloats.shaderBFloat16CooperativeMatrix, S8: twelve.shaderInt8}
        self.features = Features(
            name=self.name,
            int64=bool(first.features.shaderInt64),
            float16=bool(twelve.shaderFloat16),
            float64=bool(first.features.shaderFloat64),
            storage8=bool(twelve.storageBuffer8BitAccess),
            storage16=bool(eleven.storageBuffer16BitAccess),
            int64_atomics=bool(twelve.shaderBufferInt64Atomics),
            shared_int64_atomics=bool(twelve.shaderSharedInt64Atomics),
            float32_atomic_add=bool(atomics.shaderBufferFloat32AtomicAdd),
            float64_atomic_add=bool(atomics.shaderBufferFloat64AtomicAdd),
            matrix_types=tuple(filter(has_type.get, self._multiplied_types())) if has_matrices else (),
            preserves_specials=widths("SignedZeroInfNanPreserve"),
            preserves_subnormals=widths("DenormPreserve"),
            flushes_subnormals=widths("DenormFlushToZero"),
            rounds_to_even=widths("RoundingModeRTE"),
            independent_subnormals=floats.denormBehaviorIndependence != api.SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE,
            shuffle_threads=core.subgroupSize if shuffles else 1,
            group_threads=min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
            group_counts=tuple(limits.maxComputeWorkGroupCount),
            shared_bytes=limits.maxComputeSharedMemorySize,
            push_constant_bytes=limits.maxPushConstantsSize,
            largest_buffer=min(core.maxMemoryAllocationSize, buffers.maxBufferSize or 1 << 63),
        ).with_driver(driver.driverID)

    def _multiplied_types(self) -> Iterator[DType]:
        query = self.api.GetPhysicalDeviceCooperativeMatrixPropertiesKHR
        offered = {
            (x.MSize, x.NSize, x.KSize, x.AType, x.BType, x.CType, x.ResultType)
            for x in listed(query, vk.CooperativeMatrixPropertiesKHR, self.handle)
            if x.scope == api.SCOPE_SUBGROUP_KHR and not x.saturatingAccumulation
        }
        for dtype, (factor, total) in _MATRIX_COMPONENTS.items():
            if (MATRIX_SIDE, MATRIX_SIDE, matrix_terms(dtype), factor, factor, total, total) in offered:
                yield dtype

    def wanted_features(self) -> list[Any]:
        """To be chained. Only what kernels may use is switched on, since some other features slow them down."""
        granted = self.features
        numbers = vk.PhysicalDeviceFeatures(shaderInt64=granted.int64, shaderFloat64=granted.float64)
        atomics = vk.PhysicalDeviceShaderAtomicFloatFeaturesEXT(
            shaderBufferFloat32AtomicAdd=granted.float32_atomic_add,
            shaderBufferFloat64AtomicAdd=granted.float64_atomic_add,
        )
        subgroups = vk.PhysicalDeviceSubgroupSizeControlFeatures(computeFullSubgroups=granted.shuffle_threads > 1)
        has_matrices, has_bf16 = bool(granted.matrix_types), BF16 in granted.matrix_types
        matrices = vk.PhysicalDeviceCooperativeMatrixFeaturesKHR(cooperativeMatrix=has_matrices)
        bfloats = vk.PhysicalDeviceShaderBfloat16FeaturesKHR(
            shaderBFloat16Type=has_bf16, shaderBFloat16CooperativeMatrix=has_bf16
        )
        return [
            vk.PhysicalDeviceFeatures2(features=numbers),
            vk.PhysicalDeviceVulkan11Features(storageBuffer16BitAccess=granted.storage16),
            vk.PhysicalDeviceVulkan12Features(
                storageBuffer8BitAccess=granted.storage8,
                shaderBufferInt64Atomics=granted.int64_atomics,
                shaderSharedInt64Atomics=granted.shared_int64_atomics,
                shaderFloat16=granted.float16,
                shaderInt8=S8 in granted.matrix_types,
                timelineSemaphore=True,
                bufferDeviceAddress=True,
                vulkanMemoryModel=has_matrices,
                vulkanMemoryModelDeviceScope=has_matrices,
            ),
            *self._of_extensions(atomics, subgroups, matrices, bfloats),
        ]

    def _of_extensions(self, *structures: Any) -> list[Any]:
        """Those whose extensions the device has."""
        return [structure for structure in structures if _EXTENSIONS[type(structure)] in self.extensions]


def chain(structures: Sequence[Any]) -> Any:
    """The first, which leads to the others and keeps them alive."""
    for first, second in itertools.pairwise(structures):
        first.pNext, first.next = ctypes.addressof(second), second
    return structures[0]


def physical_devices() -> list[PhysicalDevice]:
    """At least one. Those that can be used come first, and among them discrete GPUs."""
    with _finding:
        found = _find()
    if isinstance(found, str):
        raise Error(found)
    return found


def physical_device(ordinal: int) -> PhysicalDevice:
    devices = physical_devices()
    if ordinal >= len(devices):
        listing = ", ".join(f"{n} ({device.name})" for n, device in enumerate(devices))
        raise Error(f"there is no device {ordinal}: Vulkan finds only {listing}")
    if obstacle := devices[ordinal].obstacle:
        raise Error(f"vulkan:{ordinal}, {devices[ordinal].name}, cannot be used: {obstacle}")
    return devices[ordinal]


def _create_instance(functions: Api) -> int:
    offered = listed(functions.EnumerateInstanceExtensionProperties, vk.ExtensionProperties, None)
    is_portable = any(extension.extensionName == _PORTABILITY_ENUMERATION for extension in offered)
    info = vk.InstanceCreateInfo(
        flags=api.INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR * is_portable,
        pApplicationInfo=vk.ApplicationInfo(pEngineName=b"Fusewright", apiVersion=api.API_VERSION_1_2),
        enabledExtensionCount=is_portable,
        ppEnabledExtensionNames=ctypes.c_char_p(_PORTABILITY_ENUMERATION),
    )
    return made(functions.CreateInstance, info, None)


@functools.cache
def _find() -> list[PhysicalDevice] | str:
    """Or why there is none."""
    try:
        functions = Api()
    except Error as error:
        return str(error)
    try:
        functions.add_extensions(instance := _create_instance(functions))
        handles = listed(functions.EnumeratePhysicalDevices, ctypes.c_void_p, instance)
    except Error as error:
        return f"Vulkan has no driver with a device ({error}); {_INSTALL_DRIVER}"
    devices = [PhysicalDevice(functions, handle) for handle in handles]
    devices.sort(key=lambda device: (bool(device.obstacle), list(_KINDS.values()).index(device.kind)))
    return devices or f"Vulkan has no driver with a device; {_INSTALL_DRIVER}"
