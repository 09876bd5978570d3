"""PJRT's table of functions, as version 0.104 of `pjrt_c_api.h` lays it out.

Each function takes a struct: its size, an extension, usually a handle, and then inputs and outputs. It returns an error
or null. All are native code, since jaxlib calls most where Python cannot run: see `entries.ll`.
"""

from __future__ import annotations

import ctypes
import re
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from fusewright.backends.cpu.extensions import load_extension
from fusewright.ir.graph.dtypes import TOKEN
from fusewright.jax.plugin import PLATFORM, entries, records
from fusewright.jax.plugin.records import MEMORIES, TYPE_NUMBERS, Buffer, Code, Failure, Loaded, Memory, span, text
from fusewright.runtime.cache import Cache

_VERSION = (0, 104)
_CAPSULE_NAME = b"pjrt_c_api"
_AFTER_HANDLE = 24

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

_NOTHING_TO_DO = (
    "Client_Destroy",
    "Device_CreateAsyncTrackingEvent",
    "Error_ForEachPayload",
    "Event_Await",
    "Event_Destroy",
    "Event_Error",
    "Executable_Destroy",
    "LoadedExecutable_Delete",
    "Plugin_Initialize",
)

# Functions whose answer is a field of their handle's record.
_FIELDS: dict[str, Any] = {
    "Error_Message": Failure.message,
    "Error_GetCode": Failure.code,
    "Memory_Id": Memory.id,
    "Memory_Kind_Id": Memory.id,
    "Memory_Kind": Memory.kind,
    "Memory_DebugString": Memory.kind,
    "Memory_ToString": Memory.kind,
    "Buffer_ElementType": Buffer.type,
    "Buffer_Dimensions": Buffer.dims,
    "Buffer_UnpaddedDimensions": Buffer.dims,
    "Buffer_Memory": Buffer.memory,
    "Buffer_OnDeviceSizeInBytes": Buffer.bytes,
    "Buffer_UnsafePointer": Buffer.data,
    "Buffer_OpaqueDeviceMemoryDataPointer": Buffer.data,
    "Executable_Name": Loaded.name,
    "Executable_NumOutputs": Loaded.result_count,
    "Executable_OutputElementTypes": Loaded.result_types,
    "Executable_OutputDimensions": Loaded.result_dims,
    "Executable_OutputMemoryKinds": Loaded.result_memories,
    "Executable_ParameterMemoryKinds": Loaded.parameter_memories,
}

# Where the answer goes, for those that have something other than one handle before it.
_ANSWER_OFFSETS = {
    "Plugin_Attributes": 16,
    "Client_Create": 64,
    "Client_LookupDevice": 32,
    "Client_LookupAddressableDevice": 32,
}


def _fixed_answers(only: int) -> dict[str, Any]:
    """There is one client, device, description and event. Nothing is read from them, so all have the handle `only`."""
    handle, devices, empty = c_void_p(only), span(c_void_p, [only]), records.Span()
    memories = [ctypes.addressof(memory) for memory in MEMORIES.values()]
    # Without this JAX serialises for an older StableHLO, which may lack its newest ops.
    version = [int(part) for part in stablehlo.get_current_version().split(".")]
    return {
        "Plugin_Attributes": span(records.NamedValue, [records.named_value("stablehlo_current_version", version)]),
        "Event_IsReady": c_bool(True),
        "Client_Create": handle,
        "Client_PlatformName": text(PLATFORM),
        "Client_PlatformVersion": text(f"Fusewright {metadata.version('fusewright')}"),
        "Client_ProcessIndex": c_int(0),
        "Client_Devices": devices,
        "Client_AddressableDevices": devices,
        "Client_LookupDevice": handle,
        "Client_LookupAddressableDevice": handle,
        "Client_AddressableMemories": span(c_void_p, memories),
        "DeviceDescription_Id": c_int(0),
        "DeviceDescription_ProcessIndex": c_int(0),
        "DeviceDescription_Attributes": empty,
        "DeviceDescription_Kind": text(PLATFORM),
        "DeviceDescription_DebugString": text(f"{PLATFORM}:0"),
        "DeviceDescription_ToString": text("FusewrightDevice(id=0)"),
        "Device_GetDescription": handle,
        "Device_GetAttributes": records.lent(empty),
        "Device_IsAddressable": c_bool(True),
        "Device_LocalHardwareId": c_int(0),
        "Device_AddressableMemories": span(c_void_p, memories),
        "Device_DefaultMemory": c_void_p(memories[0]),
        "Memory_AddressableByDevices": devices,
        "Executable_NumReplicas": c_size_t(1),
        "Executable_NumPartitions": c_size_t(1),
        "Executable_SizeOfGeneratedCodeInBytes": c_int64(-1),  # unknown
        "LoadedExecutable_IsDeleted": c_bool(False),
        "LoadedExecutable_AddressableDevices": devices,
        "LoadedExecutable_AddressableDeviceLogicalIds": span(c_int * 2, [(0, 0)]),
        # A DeviceAssignmentProto: one replica and one computation, on device 0.
        "LoadedExecutable_GetDeviceAssignment": records.lent(text(bytes.fromhex("0801 1001 1a030a0100"))),
        "Buffer_DynamicDimensionIndices": empty,
        "Buffer_Device": handle,
        "Buffer_IsOnCpu": c_bool(True),
        "Buffer_ReadyEvent": handle,
    }


def _function_names() -> list[str]:
    names, prefix = [], ""
    for word in _FUNCTIONS.split():
        if word.endswith("_"):
            prefix = word
        else:
            names.append(prefix + word)
    return names


class _Module:
    """LLVM text, and the Python objects and C records that its globals stand for."""

    def __init__(self, source: str) -> None:
        self.parts = [source]
        self.addresses: dict[str, int] = {}

    def bind(self, name: str, value: Any) -> str:
        records.keep(value)
        self.addresses[name] = id(value) if callable(value) else ctypes.addressof(value)
        self.parts.append(f"@{name} = external global i8")
        return f"@{name}"

    def define(self, name: str, *body: str, returned: str = "null") -> None:
        self.parts += [f"define ptr @{name}(ptr %args) nounwind {{", *body, f"ret ptr {returned}", "}"]


def _module(names: list[str]) -> _Module:
    source = "".join(Path(__file__).with_name(name).read_text() for name in ("entries.ll", "execute.ll"))
    module = _Module(source)
    dtypes = [None, *(None if dtype is TOKEN else id(dtype.numpy) for dtype in TYPE_NUMBERS)]
    records.keep(TYPE_NUMBERS)
    module.bind("dtypes", (c_void_p * len(dtypes))(*dtypes))
    module.bind("item.sizes", (c_size_t * len(dtypes))(0, *(dtype.itemsize for dtype in TYPE_NUMBERS)))
    records.keep(MEMORIES)
    module.bind("default.memory", MEMORIES["device"])
    module.bind("only", c_int())
    module.bind("report", entries.report)
    module.bind("deleted", records.failure(Code.INVALID_ARGUMENT, "Buffer has been deleted or donated."))
    module.bind("interrupted", records.failure(Code.CANCELLED, "Fusewright was interrupted"))
    module.bind("unknown.type", records.failure(Code.UNIMPLEMENTED, "Fusewright has no arrays of this element type"))

    fixed = _fixed_answers(module.addresses["only"])
    by_hand = set(re.findall(r"^define ptr @(\w+)", source, re.MULTILINE))
    for name in names:
        if name in _NOTHING_TO_DO:
            module.define(name)
        elif name in fixed:
            answer, offset = module.bind(f"{name}.answer", fixed[name]), _ANSWER_OFFSETS.get(name, _AFTER_HANDLE)
            module.define(
                name, f"call void @answer(ptr %args, i64 {offset}, ptr {answer}, i64 {ctypes.sizeof(fixed[name])})"
            )
        elif field := _FIELDS.get(name):
            module.define(name, f"call void @answer_field(ptr %args, i64 {field.offset}, i64 {field.size})")
        elif function := entries.FUNCTIONS.get(name):
            call = f"%error = call ptr @in_python(ptr {module.bind(f'{name}.python', function)}, ptr %args)"
            module.define(name, call, returned="%error")
        elif name not in by_hand:
            error = records.failure(Code.UNIMPLEMENTED, f"Fusewright does not implement {name}")
            module.define(name, returned=module.bind(f"{name}.error", error))
    return module


def capsule() -> object:
    """What jaxlib loads a plug-in from. All that it refers to lasts for ever, as arrays may outlive the interpreter."""
    names = _function_names()
    module = _module(names)
    constants = {"TYPE_COUNT": len(TYPE_NUMBERS) + 1, "BUFFER_BYTES": ctypes.sizeof(Buffer)}
    for record in (Buffer, Loaded):
        constants |= {f"{record.__name__}_{name}": getattr(record, name).offset for name, *_ in record._fields_}
    library = load_extension("\n".join(module.parts), constants, names, Cache(), module.addresses)

    class Table(ctypes.Structure):
        _fields_ = (
            ("size", c_size_t),
            ("extension", c_void_p),
            ("version_size", c_size_t),
            ("version_extension", c_void_p),
            ("version", c_int * 2),
            ("functions", c_void_p * len(names)),
        )

    version_size = Table.functions.offset - Table.version_size.offset
    table = Table(ctypes.sizeof(Table), None, version_size, None, _VERSION, tuple(map(library.address, names)))
    records.keep((table, _CAPSULE_NAME))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
    return signature(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(table), _CAPSULE_NAME, None)
