"""PJRT's table of functions, as version 0.104 of `pjrt_c_api.h` lays it out, and those of its extensions."""

from __future__ import annotations

import ctypes
import gc
from ctypes import Structure, c_int, c_size_t, c_void_p
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from fusewright.backends.cpu import cpython, dispatch
from fusewright.backends.cpu.extensions import Extension, symbols_in
from fusewright.backends.llvm.builder import Function, Value
from fusewright.deferring import import_late
from fusewright.ir.capsules import capsule_of
from fusewright.jax.plugin import buffers, devices, events, executables, execution, references  # noqa: F401 (they define entries)
from fusewright.jax.plugin.entries import ENTRIES, native, return_always
from fusewright.jax.plugin.records import Code, NamedValue, Span, failure, keep, named_value, span
from fusewright.jax.plugin.references import LASTING, collect, lasting
from fusewright.runtime.cache import Cache

_VERSION = (0, 104)
_CAPSULE_NAME = b"pjrt_c_api"
_COMPILER = ("frontend.parsing", "frontend.stablehlo.reading", "backends.cpu.compilation", "passes.schedule.cpu.nests")

# In the table's order. A word that ends in an underscore is the prefix of those after it.
_FUNCTIONS = """
    Error_ Destroy Message GetCode
    Plugin_ Initialize Attributes
    Event_ Destroy IsReady Error Await OnReady
    Client_ Create Destroy PlatformName ProcessIndex PlatformVersion Devices AddressableDevices LookupDevice
        LookupAddressableDevice AddressableMemories Compile DefaultDeviceAssignment BufferFromHostBuffer
    DeviceDescription_ Id ProcessIndex Attributes Kind DebugString ToString
    Device_ GetDescription IsAddressable LocalHardwareId AddressableMemories DefaultMemory MemoryStats
    Memory_ Id Kind DebugString ToString AddressableByDevices
    Executable_ Destroy Name NumReplicas NumPartitions NumOutputs SizeOfGeneratedCodeInBytes GetCostAnalysis
        OutputMemoryKinds OptimizedProgram Serialize
    LoadedExecutable_ Destroy GetExecutable AddressableDevices Delete IsDeleted Execute
    Executable_ DeserializeAndLoad LoadedExecutable_ Fingerprint
    Buffer_ Destroy ElementType Dimensions UnpaddedDimensions DynamicDimensionIndices GetMemoryLayout
        OnDeviceSizeInBytes Device Memory Delete IsDeleted CopyToDevice ToHostBuffer IsOnCpu ReadyEvent UnsafePointer
        IncreaseExternalReferenceCount DecreaseExternalReferenceCount OpaqueDeviceMemoryDataPointer
    CopyToDeviceStream_ Destroy AddChunk TotalBytes GranuleSize CurrentBytes
    TopologyDescription_ Create Destroy PlatformName PlatformVersion GetDeviceDescriptions Serialize Attributes
    PJRT_ Compile Executable_ OutputElementTypes OutputDimensions Buffer_ CopyToMemory Client_ CreateViewOfDeviceBuffer
    Executable_ Fingerprint Client_ TopologyDescription Executable_ GetCompiledMemoryStats Memory_ Kind_Id
    ExecuteContext_ Create Destroy Buffer_ CopyRawToHost AsyncHostToDeviceTransferManager_ Destroy TransferData
    Client_ CreateBuffersForAsyncHostToDevice
    AsyncHostToDeviceTransferManager_ RetrieveBuffer Device BufferCount BufferSize SetBufferError AddMetadata
    Client_ DmaMap DmaUnmap CreateUninitializedBuffer UpdateGlobalProcessInfo TopologyDescription_ Deserialize
    Client_ CreateAliasBuffer FulfillAliasBuffer LoadedExecutable_ GetDeviceAssignment Client_ CreateErrorBuffer
    AsyncHostToDeviceTransferManager_ TransferLiteral Buffer_ CopyRawToHostFuture
    Device_ PoisonExecution CreateAsyncTrackingEvent AsyncTrackingEvent_ Destroy Executable_ GetCompileOptions
    Buffer_ DonateWithControlDependency Event_ Create Set Device_ GetAttributes Client_ Load
    LoadedExecutable_ AddressableDeviceLogicalIds Buffer_ Bitcast Error_ ForEachPayload
    TopologyDescription_ Fingerprint Executable_ ParameterMemoryKinds
"""
# By their numbers in PJRT_Extension_Type.
_EXTENSIONS = {
    4: "Layouts_ Destroy Serialize ClientDefault OfBuffer TopologyDefault OfResults OfParameters",
    19: "Shardings_ ParameterShardings OutputShardings",
}


class _Extension(Structure):
    _fields_ = (("size", c_size_t), ("type", c_int), ("next", c_void_p))


class _Version(Structure):
    _fields_ = (("size", c_size_t), ("extension", c_void_p), ("major", c_int), ("minor", c_int))


class _Api(Structure):
    _fields_ = (("size", c_size_t), ("extension", c_void_p), ("version", _Version))


# Without this JAX serialises for an older StableHLO, which may lack its newest ops.
_STABLEHLO = named_value("stablehlo_current_version", list(map(int, stablehlo.get_current_version().split("."))))
_ATTRIBUTES = lasting("attributes", span(NamedValue, [keep(_STABLEHLO)]))


@native("Plugin_Attributes", attributes=Span)
def _attributes(args: Value) -> None:
    args.attributes = _ATTRIBUTES()


return_always("Plugin_Initialize")


def _entries(listing: str) -> list[Function]:
    entries, prefix = [], ""
    for word in listing.split():
        if word.endswith("_"):
            prefix = word
        else:
            error = f"Fusewright does not implement {prefix}{word}"
            entries.append(
                ENTRIES.get(prefix + word) or return_always(prefix + word, failure(Code.UNIMPLEMENTED, error))
            )
    return entries


def _load() -> dict[Function, int]:
    """A cache that lacks these lacks all else too. So the compiler is imported while another core generates them."""
    cache, entries = Cache(), dict.fromkeys([*ENTRIES.values(), collect])
    imports = [*LASTING, *symbols_in(cpython, references, execution)]
    code = Extension(entries, cache, imports=imports, is_quick=True).start()  # jaxlib takes nearly all of a call's time
    dispatch.prepare(cache)
    if not code.was_cached:
        for name in _COMPILER:
            import_late(f"fusewright.{name}")
    library = code.load()
    return {entry: library.address(entry.name) for entry in entries}


def capsule() -> object:
    """What jaxlib loads a plug-in from. All that it refers to lasts for ever, as arrays may outlive the interpreter."""
    functions, extensions = _entries(_FUNCTIONS), {kind: _entries(listing) for kind, listing in _EXTENSIONS.items()}
    addresses = _load()
    # The main thread may be waiting, and never come to what was dropped. No Python runs here that Ctrl-C could land in.
    gc.callbacks.append(ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.py_object)(addresses[collect]))

    def table(header: Any, entries: list[Function], **fields: Any) -> int:
        kind = type("Table", (header,), {"_fields_": (("functions", c_void_p * len(entries)),)})
        listed = tuple(addresses[entry] for entry in entries)
        return ctypes.addressof(keep(kind(size=ctypes.sizeof(kind), functions=listed, **fields)))

    first = None
    for number, entries in extensions.items():
        first = table(_Extension, entries, type=number, next=first)
    api = table(_Api, functions, extension=first, version=_Version(ctypes.sizeof(_Version), None, *_VERSION))
    return capsule_of(api, keep(_CAPSULE_NAME))
