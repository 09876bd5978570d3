"""Whether the processor that runs an exported program has the instructions that it was compiled for.

The tables hold the extensions that LLVM may choose unasked, by its names. Those that only an intrinsic reaches, such
as for ciphers, are no reason to refuse a processor.
"""

from __future__ import annotations

from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_int, c_uint32, c_uint64

from fusewright.backends.cpu.processors import Processor
from fusewright.backends.llvm.builder import External, Function, Value, local, ret, unless
from fusewright.backends.llvm.compiler import features_of

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x80000000
# By CPUID's leaf, subleaf and register, the bit of each.
_CPUID = {
    (1, 0, _ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23}
    | {"avx": 28, "f16c": 29},
    (7, 0, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21, "avx512cd": 28}
    | {"avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX): {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12}
    | {"avx512vpopcntdq": 14},
    (7, 0, _EDX): {"avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "egpr": 21},
    (0x24, 0, _EBX): {"avx10.2": 1},  # a version number
    (_EXTENDED + 1, 0, _ECX): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}
_HAS_XGETBV = 1 << 27
_SAVED_REGISTERS = {"avx": 0b110, "avx512f": 0b1110_0000, "egpr": 1 << 19}  # the system must save them too
# By Linux's AT_HWCAP and AT_HWCAP2.
_HWCAPS = {
    16: {"lse": 8, "fullfp16": 10, "rdm": 12, "complxnum": 14, "rcpc": 15, "sha3": 17, "dotprod": 20, "sve": 22}
    | {"fp16fml": 23, "rcpc-immo": 26},
    26: {"sve2": 1, "sve-bitperm": 4, "fptoint": 8, "i8mm": 13, "bf16": 14, "cssc": 34, "mops": 43},
}

# LLVM has no intrinsic for CPUID, and llvmlite can assemble only for the machine that it runs on.
_CPUID_CODE = bytes.fromhex(
    "53 89f8 89f1 4889d7"  # push rbx; eax = leaf; ecx = subleaf; rdi = registers
    "0fa2 8907 895f04 894f08 89570c"  # cpuid; store eax, ebx, ecx and edx
    "5b c3"  # pop rbx; ret
)
_PROLOGUE = f"naked prologue [{len(_CPUID_CODE)} x i8] [{', '.join(f'i8 {byte}' for byte in _CPUID_CODE)}]"
_cpuid = Function("cpuid", lambda *_: None, None, c_uint32, c_uint32, POINTER(c_uint32), attributes=_PROLOGUE)
_xgetbv = External("llvm.x86.xgetbv", c_uint64, c_int)
_getauxval = External("getauxval", c_uint64, c_uint64)


def needed_features(processor: Processor) -> list[str]:
    table = _CPUID.values() if processor.isa == "x86_64" else _HWCAPS.values()
    return features_of(processor.triple, processor.name, processor.features, [name for bits in table for name in bits])


def processor_check(processor: Processor) -> Function:
    needed = needed_features(processor)

    def mask_of(bits: Mapping[str, int]) -> int:
        return sum(1 << bit for name, bit in bits.items() if name in needed)

    def check_x86() -> bool:
        for (leaf, subleaf, register), bits in _CPUID.items():
            if mask := mask_of(bits):
                _require(_registers(leaf & _EXTENDED, 0)[_EAX] >= leaf)
                _require(_registers(leaf, subleaf)[register] & mask == mask)
        if mask := sum(bits for name, bits in _SAVED_REGISTERS.items() if name in needed):
            _require(_registers(1, 0)[_ECX] & _HAS_XGETBV)
            _require(_xgetbv(0) & mask == mask)
        return True

    def check_aarch64() -> bool:
        for key, bits in _HWCAPS.items():
            if mask := mask_of(bits):
                _require(_getauxval(key) & mask == mask)
        return True

    return Function("has_features", check_x86 if processor.isa == "x86_64" else check_aarch64, c_bool)


def _registers(leaf: int, subleaf: int) -> Value:
    _cpuid(leaf, subleaf, registers := local(c_uint32 * 4))
    return registers


def _require(condition: Value) -> None:
    with unless(condition):
        ret(False)
