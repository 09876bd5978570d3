"""The client, its devices and their memories. They last for ever, as arrays may outlive the interpreter."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from ctypes import POINTER, c_bool, c_int, c_size_t, c_void_p
from importlib import metadata
from typing import Any

import jax

from fusewright.api.targets import find_device
from fusewright.backends import device as model
from fusewright.backends.llvm.builder import Operand, Value, cast, ret, select, when
from fusewright.errors import Error
from fusewright.jax.plugin.entries import answer_always, answer_with_field, in_python, native, return_always
from fusewright.jax.plugin.records import Client, Code, Device, Memory, Span, failure, handles, lent, text
from fusewright.jax.plugin.references import lasting
from fusewright.jax.settings import chosen_options
from fusewright.options import Options

NAME = "fusewright"
# Those of JAX's CPU platform, so that a script may name them. The first is the default, and only it is a GPU's own.
MEMORY_KINDS = ("device", "pinned_host", "unpinned_host")

_COUNT_FLAG = "--xla_force_host_platform_device_count"
_NO_SUCH_DEVICE = lasting("no_such_device", failure(Code.INVALID_ARGUMENT, "Fusewright has no device with this id"))


def is_beside_xla() -> bool:
    """Otherwise we stand in for XLA's CPU platform, under its name."""
    return "cpu" in jax.config.jax_platforms.split(",")  # type: ignore[attr-defined]


def _device_count() -> int:
    """As many as XLA's CPU platform would have."""
    if (count := jax.config.jax_num_cpu_devices) >= 0:  # type: ignore[attr-defined]
        return int(count)
    *_, given = "1", *re.findall(rf"{_COUNT_FLAG}=[\"']?([^\s\"']*)", os.environ.get("XLA_FLAGS", ""))
    if not given.isdecimal():
        raise Error(f"{_COUNT_FLAG} in XLA_FLAGS must be a number of devices, not {given!r}")
    return int(given)


class Platform(Client):
    """JAX's devices are all one device of ours, so they share its memory and its threads."""

    def __init__(self, name: str, count: int) -> None:
        options = Options(**chosen_options())
        self.device = find_device(options.target, options.device)
        self.gpu = gpu = self.device.open()
        card, where = (gpu.kind, f", on={gpu.name}") if gpu else (NAME, "")
        self.records = [
            Device(n, None, text(card), text(f"{name}:{n}"), text(f"FusewrightDevice(id={n}{where})"))
            for n in range(count)
        ]
        ways_in = [(self.device.put, not gpu), *[(model.Device("cpu").put, True)] * (len(MEMORY_KINDS) - 1)]
        self.memory: dict[tuple[int, str], Memory] = {}
        for record in self.records:
            record.description, record.gpu_bytes = ctypes.addressof(record), gpu.memory_bytes if gpu else 0
            own = [
                Memory(len(self.memory) + n, n, text(kind), record.description, handles([record]), *ways_in[n])
                for n, kind in enumerate(MEMORY_KINDS)
            ]
            record.memories, record.default_memory = handles(own), ctypes.pointer(own[0])
            self.memory |= {(record.id, kind): memory for kind, memory in zip(MEMORY_KINDS, own)}
        version = text(f"Fusewright {metadata.version('fusewright')}")
        super().__init__(None, text(name), version, handles(self.records), handles(list(self.memory.values())))
        self.gpu_number = self.device.number if gpu else 0


@functools.cache  # JAX starts its platforms again after `clear_backends`
def _platform(name: str, count: int) -> Platform:
    return Platform(name, count)


def platform_of(client: Any) -> Platform | None:
    """The record behind one of JAX's clients, if that is ours."""
    return _platform(client.platform, client.device_count()) if "Fusewright" in client.platform_version else None


@in_python("Client_Create", options=Span, key_value_store=c_void_p * 4, client=c_void_p)
def _create(args: Any) -> None:
    args.client = _platform(NAME if is_beside_xla() else "cpu", _device_count()).hand_over()


def _look_up(args: Value, number: Value) -> Operand:
    devices = args.client.devices
    with when(cast(number, c_size_t) >= devices.count):
        ret(_NO_SUCH_DEVICE)
    args.device = cast(devices.start, POINTER(c_void_p))[number]
    return None


@native("Client_LookupDevice", client=POINTER(Client), id=c_int, device=c_void_p)
def _by_id(args: Value) -> Operand:
    return _look_up(args, args.id)


@native("Client_LookupAddressableDevice", client=POINTER(Client), id=c_int, device=c_void_p)
def _by_hardware_id(args: Value) -> Operand:
    """DLPack finds a tensor's device by the number of its GPU."""
    return _look_up(args, select(args.id == args.client.gpu_number, 0, args.id))


@in_python("Client_DefaultDeviceAssignment", client=c_void_p, counts=c_int * 2, length=c_size_t, ids=POINTER(c_int))
def _assign(args: Any) -> None:
    for n in range(args.length):
        args.ids[n] = n


return_always("Client_Destroy Device_CreateAsyncTrackingEvent")
answer_always("Client_ProcessIndex DeviceDescription_ProcessIndex", c_int(0))
answer_always("DeviceDescription_Attributes", Span())
answer_always("Device_GetAttributes", lent(Span()))
answer_always("Device_IsAddressable", c_bool(True))
answer_with_field("Client_PlatformName", Client.name)
answer_with_field("Client_PlatformVersion", Client.version)
answer_with_field("Client_Devices Client_AddressableDevices", Client.devices)
answer_with_field("Client_AddressableMemories", Client.memories)
answer_with_field("DeviceDescription_Id Device_LocalHardwareId", Device.id)
answer_with_field("DeviceDescription_Kind", Device.kind)
answer_with_field("DeviceDescription_DebugString", Device.short_name)
answer_with_field("DeviceDescription_ToString", Device.long_name)
answer_with_field("Device_GetDescription", Device.description)
answer_with_field("Device_AddressableMemories", Device.memories)
answer_with_field("Device_DefaultMemory", Device.default_memory)
answer_with_field("Memory_Id", Memory.id)
answer_with_field("Memory_Kind_Id", Memory.kind_id)
answer_with_field("Memory_Kind Memory_DebugString Memory_ToString", Memory.kind)
answer_with_field("Memory_AddressableByDevices", Memory.devices)
