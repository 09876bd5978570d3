"""The structures of jaxlib's xla/ffi/api/c_api.h, version 0.6, without their `XLA_FFI_`.

Versions since 0.3 have only added to them, and before that only the calls for state differed.
"""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

OLDEST_VERSION, FIRST_WITH_STAGED_STATE, VERSION = (0, 1), (0, 3), (0, 6)

INSTANTIATE, EXECUTE = 0, 3
METADATA_EXTENSION = BUFFER = 1
ARRAY, DICTIONARY, SCALAR, STRING = 1, 2, 3, 4

# fmt: off
ERROR_CODES = (
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
    "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED",
    "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
)

# XLA packs the types that are narrower than a byte, and we do not, so those are left out.
DATA_TYPES = {
    "pred": 1, "s8": 2, "s16": 3, "s32": 4, "s64": 5, "u8": 6, "u16": 7, "u32": 8, "u64": 9, "f16": 10, "f32": 11,
    "f64": 12, "c64": 15, "bf16": 16, "token": 17, "c128": 18, "f8e5m2": 19, "f8e4m3fn": 20, "f8e4m3b11fnuz": 23,
    "f8e5m2fnuz": 24, "f8e4m3fnuz": 25, "f8e4m3": 28, "f8e3m4": 29, "f8e8m0fnu": 33, "f8e5m3fnu": 37,
}

# The table's functions, in order. Each takes the structure that has its name and `_Args`.
FUNCTIONS = (
    "Error_Create", "Error_GetDetails", "Error_Destroy", "Handler_Register", "Stream_Get", "Type_Register",
    "InvokeContext_Get", "State_Set", "State_Get", "DeviceMemory_Allocate", "DeviceMemory_Free", "ThreadPool_Schedule",
    "ThreadPool_NumThreads", "Future_Create", "Future_SetAvailable", "Future_SetError", "RunId_Get",
    "DeviceOrdinal_Get", "InvokeContext_FindExtension", "CustomOptions_Get", "LogicalDeviceInfo_Get",
)
# fmt: on

Handler = CFUNCTYPE(c_void_p, c_void_p)  # from a call frame to an error, or to null
Task = CFUNCTYPE(None, c_void_p)


class Sized(Structure):
    """Sets its own `struct_size`."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**{"struct_size": ctypes.sizeof(self), **fields})


def _plain(name: str, /, **fields: Any) -> Any:
    return type(name, (Structure,), {"_fields_": list(fields.items())})


def _sized(name: str, /, **fields: Any) -> Any:
    return type(name, (Sized,), {"_fields_": [("struct_size", c_size_t), *fields.items()]})


def _extensible(name: str, /, **fields: Any) -> Any:
    return _sized(name, extension_start=c_void_p, **fields)


def _request(name: str, /, **fields: Any) -> Any:
    return _extensible(f"{name}_Args", ctx=c_void_p, **fields)


ByteSpan = _plain("ByteSpan", ptr=c_char_p, len=c_size_t)
Scalar = _plain("Scalar", dtype=c_int, value=c_void_p)
Array = _plain("Array", dtype=c_int, size=c_size_t, data=c_void_p)
Buffer = _extensible("Buffer", dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
Args = _extensible("Args", size=c_int64, types=POINTER(c_int), args=POINTER(c_void_p))
Rets = _extensible("Rets", size=c_int64, types=POINTER(c_int), rets=POINTER(c_void_p))
Attrs = _extensible("Attrs", size=c_int64, types=POINTER(c_int), names=POINTER(c_void_p), attrs=POINTER(c_void_p))
CallFrame = _extensible(
    "CallFrame", api=c_void_p, ctx=c_void_p, stage=c_int, args=Args, rets=Rets, attrs=Attrs, future=c_void_p
)

Api_Version = _extensible("Api_Version", major_version=c_int, minor_version=c_int)
Api = _extensible("Api", api_version=Api_Version, internal_api=c_void_p, **dict.fromkeys(FUNCTIONS, c_void_p))
TypeInfo = _extensible("TypeInfo", deleter=c_void_p)
Metadata = _sized("Metadata", api_version=Api_Version, traits=c_uint32, state_type_id=c_int64)
InternalExtension = _sized("InternalExtension", type=c_int, next=c_void_p)
Metadata_Extension = _plain("Metadata_Extension", extension_base=InternalExtension, metadata=POINTER(Metadata))

Error_Create_Args = _extensible("Error_Create_Args", message=c_char_p, errc=c_int)
Error_GetDetails_Args = _extensible("Error_GetDetails_Args", error=c_void_p, message=c_char_p, errc=c_int)
Error_Destroy_Args = _extensible("Error_Destroy_Args", error=c_void_p)
Future_Create_Args = _extensible("Future_Create_Args", future=c_void_p)
Future_SetAvailable_Args = _extensible("Future_SetAvailable_Args", future=c_void_p)
Future_SetError_Args = _extensible("Future_SetError_Args", future=c_void_p, error=c_void_p)
State_Set_Args = _request("State_Set", stage=c_int, type_id=POINTER(c_int64), state=c_void_p)
State_Get_Args = _request("State_Get", stage=c_int, type_id=POINTER(c_int64), state=c_void_p)
DeviceMemory_Allocate_Args = _request("DeviceMemory_Allocate", size=c_size_t, alignment=c_size_t, data=c_void_p)
DeviceMemory_Free_Args = _request("DeviceMemory_Free", size=c_size_t, data=c_void_p)
ThreadPool_Schedule_Args = _request("ThreadPool_Schedule", task=Task, data=c_void_p)
ThreadPool_NumThreads_Args = _request("ThreadPool_NumThreads", num_threads=POINTER(c_int64))
RunId_Get_Args = _request("RunId_Get", run_id=c_int64)
DeviceOrdinal_Get_Args = _request("DeviceOrdinal_Get", device_ordinal=c_int32)
InvokeContext_FindExtension_Args = _request("InvokeContext_FindExtension", extension_type=c_int64, extension=c_void_p)
CustomOptions_Get_Args = _request("CustomOptions_Get", attrs=c_void_p)
LogicalDeviceInfo_Get_Args = _request(
    "LogicalDeviceInfo_Get",
    **dict.fromkeys(("replica_id", "partition_id", "replica_count", "partition_count"), c_int32),
)

# Handlers demand this very size, which leaves out the future.
CALL_FRAME_SIZE = CallFrame.future.offset
