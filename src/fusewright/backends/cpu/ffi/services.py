"""Native code on either side of a handler: what calls it, and the table of functions that it may call back."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, Structure, c_char, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p

from fusewright.backends.cpu import libc
from fusewright.backends.cpu.ffi import abi
from fusewright.backends.cpu.ffi.tasks import schedule
from fusewright.backends.cpu.layout import HandlerHeader
from fusewright.backends.llvm.builder import (
    External,
    Function,
    Global,
    Operand,
    Value,
    at,
    atomic_add,
    bound,
    cast,
    copy_bytes,
    each,
    function,
    leave,
    local,
    loop,
    ret,
    select,
    unless,
    when,
)

_SCRATCH_ALIGNMENT = 64


class Site(HandlerHeader):
    """One call in a program. Its frame and its buffers lack only what differs from run to run."""

    _fields_ = (
        ("execute", abi.Handler),
        ("frame", abi.CallFrame),
        ("buffers", POINTER(abi.Buffer)),  # the operands', and then the results'
        ("state", c_void_p),
        ("state_type", c_int64),
        ("threads", c_int64),
        ("rank", c_int32),
        ("ranks", c_int32),
    )


class Context(Structure):
    _fields_ = (("site", POINTER(Site)), ("run_id", c_int64))


class Failure(Structure):
    """An `XLA_FFI_Error`. Its message follows it, and ends with a zero."""

    _fields_ = (("code", c_int), ("message", c_char * 0))


class _Future(Structure):
    _fields_ = (("mutex", libc.Opaque), ("condition", libc.Opaque), ("is_done", c_int64), ("error", c_void_p))


_strlen = External("strlen", c_size_t, c_char_p)
_posix_memalign = External("posix_memalign", c_int, POINTER(c_void_p), c_size_t, c_size_t)
_abort = External("abort", None)
_last_run_id = Global("ffi.last_run_id", c_int64)
_no_options = abi.Attrs()

SERVICES: dict[str, Function] = {}  # by the names in `abi.FUNCTIONS`


def _allocate(byte_count: Value | int) -> Value:
    """For records so small that a process with no room for one is lost anyway."""
    memory = libc.calloc(1, byte_count)
    with unless(memory):
        _abort()
    return memory


@function(c_void_p, c_int, c_char_p)
def _new_failure(code: Value, message: Value) -> Value:
    length = _strlen(message)
    failure = cast(_allocate(length + ctypes.sizeof(Failure) + 1), POINTER(Failure))
    failure.code = code
    copy_bytes(failure.message, message, length)
    return failure


def _failure(code: str, message: str) -> Value:
    return _new_failure(abi.ERROR_CODES.index(code), message.encode())


@function(None, c_void_p)
def drop_failure(failure: Value) -> None:
    libc.free(failure)


@function(c_void_p, POINTER(Site), POINTER(c_void_p), POINTER(c_int64))
def invoke(site: Value, pointers: Value, run_id: Value) -> Value:
    """The first handler that a run calls gives the run its number. Returns a `Failure`, or null."""
    with unless(run_id.value):
        run_id.value = atomic_add(_last_run_id(), 1) + 1
    context, frame = local(Context), local(abi.CallFrame)
    context.site, context.run_id = site, run_id.value
    frame[0] = site.frame
    count = frame.args.size + frame.rets.size
    buffers = cast(_allocate(count * (ctypes.sizeof(abi.Buffer) + ctypes.sizeof(c_void_p)) + 1), POINTER(abi.Buffer))
    listed = cast(buffers + count, POINTER(c_void_p))
    with each(count) as n:
        buffers[n] = site.buffers[n]
        buffers[n].data, listed[n] = pointers[n], buffers + n
    frame.ctx, frame.args.args, frame.rets.rets = context, listed, listed + frame.args.size
    failure = local(c_void_p)
    failure.value = site.execute(frame)
    with when(frame.future):
        failure.value = _await(cast(frame.future, POINTER(_Future)))
    libc.free(buffers)
    return failure.value


def _await(future: Value) -> Value:
    libc.pthread_mutex_lock(future.mutex)
    with loop():
        with when(future.is_done):
            leave()
        libc.pthread_cond_wait(future.condition, future.mutex)
    libc.pthread_mutex_unlock(future.mutex)
    error = future.error
    libc.free(future)
    return error


def _settle(pointer: Value, error: Operand) -> None:
    future = cast(pointer, POINTER(_Future))
    libc.pthread_mutex_lock(future.mutex)
    future.is_done, future.error = 1, error
    libc.pthread_cond_signal(future.condition)
    libc.pthread_mutex_unlock(future.mutex)


def _service(name: str) -> Callable[[Callable[[Value], Operand]], None]:
    """What is decorated gets the arguments' structure, and may return a failure."""

    def register(write: Callable[[Value], Operand]) -> None:
        SERVICES[name] = Function(f"ffi.{name}", write, c_void_p, POINTER(getattr(abi, f"{name}_Args")))

    return register


def _refuse(name: str, code: str, cause: str) -> None:
    SERVICES[name] = Function(f"ffi.{name}", lambda _: _failure(code, cause), c_void_p, c_void_p)


def _site(args: Value) -> Value:
    return cast(args.ctx, POINTER(Context)).site


_refuse("Handler_Register", "UNIMPLEMENTED", "a running handler cannot register another")
_refuse("Type_Register", "UNIMPLEMENTED", "a running handler cannot register a type")
_refuse("Stream_Get", "UNIMPLEMENTED", "handlers run on the host, which has no stream")
_refuse("InvokeContext_Get", "NOT_FOUND", "the run was given no user data")


@_service("Error_Create")
def _create_error(args: Value) -> Value:
    return _new_failure(args.errc, args.message)


@_service("Error_GetDetails")
def _describe_error(args: Value) -> None:
    failure = cast(args.error, POINTER(Failure))
    args.message = failure.message
    with when(args.struct_size > abi.Error_GetDetails_Args.errc.offset):  # version 0.3 lacks it
        args.errc = failure.code


@_service("Error_Destroy")
def _destroy_error(args: Value) -> None:
    libc.free(args.error)


@_service("State_Set")
def _set_state(args: Value) -> None:
    _site(args).state, _site(args).state_type = args.state, args.type_id.value


@_service("State_Get")
def _get_state(args: Value) -> None:
    site = _site(args)
    with unless(site.state):
        cause = "the handler has no state; use fusewright.jit once before registering it with JAX"
        ret(_failure("NOT_FOUND", cause))
    with when((args.stage != abi.INSTANTIATE) | (args.type_id.value != site.state_type)):
        ret(_failure("INVALID_ARGUMENT", "the handler's state is of another type or stage than it asks for"))
    args.state = site.state


@_service("DeviceMemory_Allocate")
def _allocate_scratch(args: Value) -> None:
    alignment = select(args.alignment > _SCRATCH_ALIGNMENT, args.alignment, _SCRATCH_ALIGNMENT)
    with when(_posix_memalign(at(args).data, alignment, args.size)):
        ret(_failure("RESOURCE_EXHAUSTED", "there is no scratch memory of that size and alignment"))


@_service("DeviceMemory_Free")
def _free_scratch(args: Value) -> None:
    libc.free(args.data)


@_service("ThreadPool_Schedule")
def _schedule(args: Value) -> None:
    schedule(args.task, args.data, _site(args).threads)


@_service("ThreadPool_NumThreads")
def _count_threads(args: Value) -> None:
    args.num_threads.value = _site(args).threads


@_service("Future_Create")
def _create_future(args: Value) -> None:
    args.future = future = cast(_allocate(ctypes.sizeof(_Future)), POINTER(_Future))
    libc.pthread_mutex_init(future.mutex, None)
    libc.pthread_cond_init(future.condition, None)


@_service("Future_SetAvailable")
def _succeed(args: Value) -> None:
    _settle(args.future, None)


@_service("Future_SetError")
def _fail(args: Value) -> None:
    _settle(args.future, args.error)


@_service("RunId_Get")
def _run_id(args: Value) -> None:
    args.run_id = cast(args.ctx, POINTER(Context)).run_id


@_service("DeviceOrdinal_Get")
def _device_ordinal(args: Value) -> None:
    args.device_ordinal = _site(args).rank


@_service("LogicalDeviceInfo_Get")
def _logical_device(args: Value) -> None:
    args.replica_id, args.replica_count = 0, 1
    args.partition_id, args.partition_count = _site(args).rank, _site(args).ranks


@_service("InvokeContext_FindExtension")
def _find_extension(args: Value) -> None:
    args.extension = None


@_service("CustomOptions_Get")
def _custom_options(args: Value) -> None:
    args.attrs = bound("ffi.no_options", _no_options)()
