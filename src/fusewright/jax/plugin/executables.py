"""PJRT's functions that make, describe and destroy executables."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_bool, c_int64, c_size_t, c_void_p
from typing import Any

from jax.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from fusewright.backends.llvm.builder import Value, when
from fusewright.errors import Error
from fusewright.jax.plugin.entries import answer_always, answer_with_field, in_python, native, return_always
from fusewright.jax.plugin.handover import OPTION, offered
from fusewright.jax.plugin.programs import Program
from fusewright.jax.plugin.records import Client, Deletable, Loaded, Span, lent, text
from fusewright.jax.plugin.references import drop

_HLO_FORMAT = text("hlo_with_config")
_Client, _Loaded = POINTER(Client), POINTER(Loaded)


class _Source(Structure):
    _fields_ = (("size", c_size_t), ("extension", c_void_p), ("code", Span), ("format", Span))


@in_python("Client_Compile", client=_Client, source=POINTER(_Source), options=Span, loaded=c_void_p)
def _compile(args: Any) -> None:
    options = xla_client.CompileOptions.ParseFromString(bytes(args.options))
    if (program := offered(dict(options.env_option_overrides).get(OPTION, "").encode())) is None:
        with mlir.make_ir_context() as context:
            module = stablehlo.deserialize_portable_artifact(context, bytes(args.source.contents.code))
            program = Program(args.client.contents.owner(), module, options)
    args.loaded = program.hand_over()


@in_python("Executable_Serialize", loaded=_Loaded, serialized=Deletable)
def _serialize(args: Any) -> None:
    args.serialized = lent(args.loaded.contents.owner().serialized)


@in_python("Executable_DeserializeAndLoad", client=_Client, serialized=Span, loaded=c_void_p)
def _deserialize(args: Any) -> None:
    if (program := offered(serialized := bytes(args.serialized))) is None:
        try:
            module = ir.Module.parse(serialized, mlir.make_ir_context())
        except ir.MLIRError as error:
            raise Error(f"these bytes are not an executable of ours: {error}") from None
        program = Program(args.client.contents.owner(), module)
    args.loaded = program.hand_over()


@in_python("Executable_OptimizedProgram", loaded=_Loaded, program=POINTER(_Source))
def _fused_hlo(args: Any) -> None:
    """jaxlib asks twice: for the size, and then with room for the bytes."""
    program, code = args.program.contents, args.loaded.contents.owner().fused_hlo
    program.code.count, program.format = len(code), _HLO_FORMAT
    if program.code.start:
        ctypes.memmove(program.code.start, code, len(code))


@in_python("Executable_GetCostAnalysis", loaded=_Loaded, count=c_size_t, costs=c_void_p)
def _costs(args: Any) -> None:
    costs = args.loaded.contents.owner().costs
    args.count, args.costs = len(costs), ctypes.addressof(costs)


@in_python("Executable_GetCompiledMemoryStats", loaded=_Loaded, device=c_int64 * 5, host=c_int64 * 5, peak=c_int64)
def _memory_stats(args: Any) -> None:
    ctypes.memset(args.device, 0, args.size - type(args).device.offset)
    explained = args.loaded.contents.owner().report
    memory, temporary = explained.memory, explained.temporary_bytes
    args.device[1:] = memory.argument_bytes, memory.result_bytes, memory.donated_bytes, temporary
    args.peak = memory.argument_bytes + memory.result_bytes - memory.donated_bytes + temporary


@native("LoadedExecutable_GetExecutable", loaded=_Loaded, executable=_Loaded)
def _executable(args: Value) -> None:
    args.executable = args.loaded


@native("LoadedExecutable_Destroy", loaded=_Loaded)
def _destroy(args: Value) -> None:
    with when(args.loaded):
        drop(args.loaded.object, True)


return_always("Executable_Destroy LoadedExecutable_Delete")
answer_always("Executable_NumReplicas", c_size_t(1))
answer_always("Executable_SizeOfGeneratedCodeInBytes", c_int64(-1))  # unknown
answer_always("LoadedExecutable_IsDeleted", c_bool(False))
answer_with_field("Executable_Name", Loaded.name)
answer_with_field("Executable_NumPartitions", Loaded.device_count)
answer_with_field("Executable_NumOutputs", Loaded.result_count)
answer_with_field("Executable_OutputElementTypes", Loaded.result_types)
answer_with_field("Executable_OutputDimensions", Loaded.result_dims)
answer_with_field("Executable_OutputMemoryKinds", Loaded.result_memories)
answer_with_field("Executable_ParameterMemoryKinds", Loaded.parameter_memories)
answer_with_field("Shardings_OutputShardings", Loaded.result_shardings)
answer_with_field("Shardings_ParameterShardings", Loaded.parameter_shardings)
answer_with_field("LoadedExecutable_AddressableDevices", Loaded.devices)
answer_with_field("LoadedExecutable_AddressableDeviceLogicalIds", Loaded.logical_ids)
answer_with_field("LoadedExecutable_GetDeviceAssignment", Loaded.assignment)
