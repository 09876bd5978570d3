"""The structures of vulkan_core.h that the runtime uses, without their `Vk`. Unused fields are lumped together."""

from __future__ import annotations

import ctypes
from ctypes import c_char, c_float
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from ctypes import c_void_p as pointer
from typing import Any, ClassVar


class Structure(ctypes.Structure):
    """Sets its own `sType`. A pointer may be given the ctypes object that it leads to, which is then kept alive."""

    kind: ClassVar[int | None]

    def __init__(self, **fields: Any) -> None:
        self._kept = fields
        types = {field[0]: field[1] for field in self._fields_}
        for name, value in fields.items():
            is_object = types[name] is pointer and not isinstance(value, int | None)
            setattr(self, name, ctypes.addressof(value) if is_object else value)
        if self.kind is not None:
            self.sType = self.kind


def _structure(name: str, kind: int | None = None, /, **fields: Any) -> Any:
    head = {} if kind is None else {"sType": u32, "pNext": pointer}
    return type(name, (Structure,), {"kind": kind, "_fields_": [*head.items(), *fields.items()]})


def _words(names: str) -> dict[str, Any]:
    """Fields of 32 bits. A number among the names is that many unused ones."""
    return {
        f"_unused{n}" if name.isdigit() else name: u32 * int(name) if name.isdigit() else u32
        for n, name in enumerate(names.split())
    }


_Name = c_char * 256

# fmt: off
ApplicationInfo = _structure(
    "ApplicationInfo", 0, pApplicationName=pointer, applicationVersion=u32, pEngineName=ctypes.c_char_p,
    **_words("engineVersion apiVersion"),
)
InstanceCreateInfo = _structure(
    "InstanceCreateInfo", 1, flags=u32, pApplicationInfo=pointer, enabledLayerCount=u32, ppEnabledLayerNames=pointer,
    enabledExtensionCount=u32, ppEnabledExtensionNames=pointer,
)
ExtensionProperties = _structure("ExtensionProperties", extensionName=_Name, specVersion=u32)

PhysicalDeviceLimits = _structure(
    "PhysicalDeviceLimits", **_words("8 maxPushConstantsSize 2"), _sizes=u64 * 2, _bindings=u32 * 38,
    maxComputeSharedMemorySize=u32, maxComputeWorkGroupCount=u32 * 3, maxComputeWorkGroupInvocations=u32,
    maxComputeWorkGroupSize=u32 * 3, _graphics=u32 * 30, _samples=u32 * 14, timestampPeriod=c_float, _rest=u32 * 19,
)
PhysicalDeviceProperties = _structure(
    "PhysicalDeviceProperties", **_words("apiVersion 3 deviceType"), deviceName=_Name, _uuid=u32 * 4,
    limits=PhysicalDeviceLimits, _sparse=u32 * 5,
)
PhysicalDeviceProperties2 = _structure("PhysicalDeviceProperties2", 1000059001, properties=PhysicalDeviceProperties)
PhysicalDeviceVulkan11Properties = _structure(
    "PhysicalDeviceVulkan11Properties", 50,
    **_words("12 subgroupSize subgroupSupportedStages subgroupSupportedOperations 6"), maxMemoryAllocationSize=u64,
)
PhysicalDeviceDriverProperties = _structure(
    "PhysicalDeviceDriverProperties", 1000196000, driverID=u32, driverName=_Name, driverInfo=_Name, _conformance=u32
)
PhysicalDeviceFloatControlsProperties = _structure(
    "PhysicalDeviceFloatControlsProperties", 1000197000, **_words("denormBehaviorIndependence 1"),
    **{
        f"shader{control}Float{bits}": u32
        for control in ("SignedZeroInfNanPreserve", "DenormPreserve", "DenormFlushToZero", "RoundingModeRTE")
        for bits in (16, 32, 64)
    },
    _toward_zero=u32 * 3,
)
PhysicalDeviceMaintenance4Properties = _structure("PhysicalDeviceMaintenance4Properties", 1000413001, maxBufferSize=u64)

PhysicalDeviceFeatures = _structure("PhysicalDeviceFeatures", **_words("39 shaderFloat64 shaderInt64 14"))
PhysicalDeviceFeatures2 = _structure("PhysicalDeviceFeatures2", 1000059000, features=PhysicalDeviceFeatures)
PhysicalDeviceVulkan11Features = _structure(
    "PhysicalDeviceVulkan11Features", 49, **_words("storageBuffer16BitAccess 11")
)
PhysicalDeviceVulkan12Features = _structure(
    "PhysicalDeviceVulkan12Features", 51,
    **_words("2 storageBuffer8BitAccess 2 shaderBufferInt64Atomics shaderSharedInt64Atomics shaderFloat16"),
    shaderInt8=u32, _descriptors=u32 * 28, timelineSemaphore=u32, bufferDeviceAddress=u32, _addresses=u32 * 2,
    vulkanMemoryModel=u32, vulkanMemoryModelDeviceScope=u32, _rest=u32 * 4,
)
PhysicalDeviceSubgroupSizeControlFeatures = _structure(
    "PhysicalDeviceSubgroupSizeControlFeatures", 1000225002, **_words("1 computeFullSubgroups")
)
PhysicalDeviceShaderAtomicFloatFeaturesEXT = _structure(
    "PhysicalDeviceShaderAtomicFloatFeaturesEXT", 1000260000,
    **_words("1 shaderBufferFloat32AtomicAdd 1 shaderBufferFloat64AtomicAdd 8"),
)
PhysicalDeviceShaderBfloat16FeaturesKHR = _structure(
    "PhysicalDeviceShaderBfloat16FeaturesKHR", 1000141000,
    **_words("shaderBFloat16Type 1 shaderBFloat16CooperativeMatrix"),
)
PhysicalDeviceCooperativeMatrixFeaturesKHR = _structure(
    "PhysicalDeviceCooperativeMatrixFeaturesKHR", 1000506000, **_words("cooperativeMatrix 1")
)
CooperativeMatrixPropertiesKHR = _structure(
    "CooperativeMatrixPropertiesKHR", 1000506001,
    **_words("MSize NSize KSize AType BType CType ResultType saturatingAccumulation scope"),
)

QueueFamilyProperties = _structure("QueueFamilyProperties", **_words("queueFlags 1 timestampValidBits 3"))
MemoryType = _structure("MemoryType", **_words("propertyFlags heapIndex"))
MemoryHeap = _structure("MemoryHeap", size=u64, flags=u32)
PhysicalDeviceMemoryProperties = _structure(
    "PhysicalDeviceMemoryProperties", memoryTypeCount=u32, memoryTypes=MemoryType * 32, memoryHeapCount=u32,
    memoryHeaps=MemoryHeap * 16,
)

DeviceQueueCreateInfo = _structure(
    "DeviceQueueCreateInfo", 2, **_words("flags queueFamilyIndex queueCount"), pQueuePriorities=pointer
)
DeviceCreateInfo = _structure(
    "DeviceCreateInfo", 3, **_words("flags queueCreateInfoCount"), pQueueCreateInfos=pointer, enabledLayerCount=u32,
    ppEnabledLayerNames=pointer, enabledExtensionCount=u32, ppEnabledExtensionNames=pointer, pEnabledFeatures=pointer,
)

BufferCreateInfo = _structure(
    "BufferCreateInfo", 12, flags=u32, size=u64, **_words("usage sharingMode queueFamilyIndexCount"),
    pQueueFamilyIndices=pointer,
)
MemoryRequirements = _structure("MemoryRequirements", size=u64, alignment=u64, memoryTypeBits=u32)
MemoryAllocateInfo = _structure("MemoryAllocateInfo", 5, allocationSize=u64, memoryTypeIndex=u32)
MemoryAllocateFlagsInfo = _structure("MemoryAllocateFlagsInfo", 1000060000, **_words("flags deviceMask"))
BufferDeviceAddressInfo = _structure("BufferDeviceAddressInfo", 1000244001, buffer=u64)

ShaderModuleCreateInfo = _structure("ShaderModuleCreateInfo", 16, flags=u32, codeSize=ctypes.c_size_t, pCode=pointer)
PushConstantRange = _structure("PushConstantRange", **_words("stageFlags offset size"))
PipelineLayoutCreateInfo = _structure(
    "PipelineLayoutCreateInfo", 30, **_words("flags setLayoutCount"), pSetLayouts=pointer, pushConstantRangeCount=u32,
    pPushConstantRanges=pointer,
)
PipelineShaderStageCreateInfo = _structure(
    "PipelineShaderStageCreateInfo", 18, **_words("flags stage"), module=u64, pName=ctypes.c_char_p,
    pSpecializationInfo=pointer,
)
ComputePipelineCreateInfo = _structure(
    "ComputePipelineCreateInfo", 29, flags=u32, stage=PipelineShaderStageCreateInfo, layout=u64,
    basePipelineHandle=u64, basePipelineIndex=u32,
)

CommandPoolCreateInfo = _structure("CommandPoolCreateInfo", 39, **_words("flags queueFamilyIndex"))
CommandBufferAllocateInfo = _structure(
    "CommandBufferAllocateInfo", 40, commandPool=u64, **_words("level commandBufferCount")
)
CommandBufferBeginInfo = _structure("CommandBufferBeginInfo", 42, flags=u32, pInheritanceInfo=pointer)
MemoryBarrier = _structure("MemoryBarrier", 46, **_words("srcAccessMask dstAccessMask"))
QueryPoolCreateInfo = _structure("QueryPoolCreateInfo", 11, **_words("flags queryType queryCount pipelineStatistics"))

SemaphoreCreateInfo = _structure("SemaphoreCreateInfo", 9, flags=u32)
SemaphoreTypeCreateInfo = _structure("SemaphoreTypeCreateInfo", 1000207002, semaphoreType=u32, initialValue=u64)
SemaphoreWaitInfo = _structure(
    "SemaphoreWaitInfo", 1000207004, **_words("flags semaphoreCount"), pSemaphores=pointer, pValues=pointer
)
TimelineSemaphoreSubmitInfo = _structure(
    "TimelineSemaphoreSubmitInfo", 1000207003, waitSemaphoreValueCount=u32, pWaitSemaphoreValues=pointer,
    signalSemaphoreValueCount=u32, pSignalSemaphoreValues=pointer,
)
SubmitInfo = _structure(
    "SubmitInfo", 4, waitSemaphoreCount=u32, pWaitSemaphores=pointer, pWaitDstStageMask=pointer,
    commandBufferCount=u32, pCommandBuffers=pointer, signalSemaphoreCount=u32, pSignalSemaphores=pointer,
)
# fmt: on
