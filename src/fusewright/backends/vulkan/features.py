"""What the compiler knows of a Vulkan device. Code may use all that the record grants, and nothing else."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fusewright.ir.graph.dtypes import DType

# From VkDriverId.
_NVIDIA_DRIVER = 4
_LAVAPIPE = 13


@dataclass(frozen=True)
class Features:
    """The defaults are the least that Vulkan 1.2 allows. Every device must also have `bufferDeviceAddress`."""

    name: str = "the least Vulkan 1.2 device"

    int64: bool = False  # shaderInt64
    float16: bool = False  # shaderFloat16
    float64: bool = False  # shaderFloat64
    storage8: bool = False  # storageBuffer8BitAccess
    storage16: bool = False  # storageBuffer16BitAccess
    int64_atomics: bool = False  # shaderBufferInt64Atomics
    shared_int64_atomics: bool = False  # shaderSharedInt64Atomics
    float32_atomic_add: bool = False  # shaderBufferFloat32AtomicAdd, of VK_EXT_shader_atomic_float
    float64_atomic_add: bool = False  # shaderBufferFloat64AtomicAdd, of the same

    matrix_types: tuple[DType, ...] = ()  # of the factors that VK_KHR_cooperative_matrix takes in our shapes

    # The widths in bits, of 16, 32 and 64, for which each float control is offered.
    preserves_specials: tuple[int, ...] = ()  # shaderSignedZeroInfNanPreserve
    preserves_subnormals: tuple[int, ...] = ()  # shaderDenormPreserve
    flushes_subnormals: tuple[int, ...] = ()  # shaderDenormFlushToZero
    rounds_to_even: tuple[int, ...] = ()  # shaderRoundingModeRTE
    independent_subnormals: bool = False  # denormBehaviorIndependence is not NONE

    shuffle_threads: int = 1  # subgroupSize, or 1 without computeFullSubgroups or shuffles in compute shaders
    group_threads: int = 128  # the lesser of maxComputeWorkGroupInvocations and maxComputeWorkGroupSize[0]
    group_counts: tuple[int, int, int] = (65535, 65535, 65535)  # maxComputeWorkGroupCount
    shared_bytes: int = 16384  # maxComputeSharedMemorySize
    push_constant_bytes: int = 128  # maxPushConstantsSize
    largest_buffer: int = 1 << 30  # the lesser of maxMemoryAllocationSize and maxBufferSize

    # No query tells these, so `with_driver` sets them.
    resident_threads: int = 1 << 18  # about how many keep the device busy
    loop_trips: int | None = None  # how many a subgroup may take in all, after which its loops end silently
    exact_division: bool = False  # quotients and square roots are correctly rounded
    never_flushes: bool = False  # subnormals are kept, though no control promises it
    fused_multiply_add: bool = False  # `Fma` rounds once
    optimises_wrongly: bool = False  # so some values have to be hidden from it
    gains_by_unrolling: bool = True  # lavapipe's time to compile grows as the square of a kernel's accesses

    def stores_alone(self, itemsize: int) -> bool:
        """Of a narrow element. Only an address in one integer may become a pointer to it."""
        return self.int64 and (self.storage8 if itemsize == 1 else self.storage16)

    def converts_f16(self, ftz: bool) -> bool:
        """Can its conversions be made to give just what IEEE's do? Without these controls a driver need not."""
        keeps_subnormals = self.never_flushes or 16 in self.preserves_subnormals
        is_exact = keeps_subnormals and 16 in self.preserves_specials and 16 in self.rounds_to_even
        return self.float16 and is_exact and (self.independent_subnormals or not ftz)

    def with_driver(self, driver_id: int) -> Features:
        """Adds what is known of the driver with this VkDriverId."""
        if driver_id == _LAVAPIPE:
            return replace(
                self,
                resident_threads=1 << 12,
                loop_trips=65535,
                exact_division=True,
                never_flushes=True,
                optimises_wrongly=True,
                gains_by_unrolling=False,
            )
        # Vulkan lets `Fma` round twice, and Mesa's does on AMD's GPUs before RDNA 2.
        return replace(self, fused_multiply_add=driver_id == _NVIDIA_DRIVER)


# For compiling where there is no device: what desktop GPUs have in common.
BASELINE = Features(
    name="a baseline Vulkan device",
    int64=True,
    float64=True,
    storage8=True,
    storage16=True,
    int64_atomics=True,
    preserves_specials=(32, 64),
    rounds_to_even=(32, 64),
    shuffle_threads=32,
    group_threads=1024,
    shared_bytes=32768,
)
