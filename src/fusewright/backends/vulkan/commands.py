"""Command buffers, and the pipelines that they run."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from ctypes import byref
from typing import Any, Generic, TypeVar

from fusewright.backends.vulkan import api
from fusewright.backends.vulkan import structures as vk
from fusewright.backends.vulkan.api import made
from fusewright.backends.vulkan.queue import Queue
from fusewright.backends.vulkan.shaders import Shader
from fusewright.errors import Error

Key = TypeVar("Key", bound=Hashable)

_KEPT_RECORDINGS = 64
_STAGES = api.PIPELINE_STAGE_COMPUTE_SHADER_BIT | api.PIPELINE_STAGE_TRANSFER_BIT
_WRITES = api.ACCESS_SHADER_WRITE_BIT | api.ACCESS_TRANSFER_WRITE_BIT
_READS = api.ACCESS_SHADER_READ_BIT | api.ACCESS_TRANSFER_READ_BIT
_FOR_THE_DEVICE = byref(vk.MemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_READS | _WRITES))
_FOR_THE_HOST = byref(vk.MemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=api.ACCESS_HOST_READ_BIT))
# A call may start before the last one with the same addresses has ended.
_BEGINNING = byref(vk.CommandBufferBeginInfo(flags=api.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT))


def create_layout(queue: Queue) -> int:
    """The one that all kernels have: push constants, and no descriptors."""
    size = queue.physical.features.push_constant_bytes
    constants = vk.PushConstantRange(stageFlags=api.SHADER_STAGE_COMPUTE_BIT, size=size)
    info = vk.PipelineLayoutCreateInfo(pushConstantRangeCount=1, pPushConstantRanges=constants)
    return queue.create("PipelineLayout", info)


class Pipelines:
    """A program's kernels. Drivers keep what they compile on disk by themselves."""

    def __init__(self, queue: Queue, layout: int, shaders: Sequence[Shader]) -> None:
        self.handles: dict[str, int] = {}
        self._queue, self._layout = queue, layout
        queue.release_after(self, _destroy_pipelines, queue, self.handles)
        queue.collect()
        _in_parallel(self._create, deque(shaders))

    def _create(self, shader: Shader) -> None:
        queue, name, code = self._queue, shader.name, shader.spirv
        words = (ctypes.c_uint32 * (len(code) // 4)).from_buffer_copy(code)
        module = queue.create("ShaderModule", vk.ShaderModuleCreateInfo(codeSize=len(code), pCode=words))
        flags = api.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT * shader.needs_full_subgroups
        stage = vk.PipelineShaderStageCreateInfo(
            flags=flags, stage=api.SHADER_STAGE_COMPUTE_BIT, module=module, pName=b"main"
        )
        info = vk.ComputePipelineCreateInfo(stage=stage, layout=self._layout)
        try:
            self.handles[name] = made(queue.api.CreateComputePipelines, queue.device, 0, 1, info, None)
        except Error as error:
            raise Error(f"the driver of {queue.physical.name} cannot compile the kernel '{name}': {error}") from None
        finally:
            queue.api.DestroyShaderModule(queue.device, module, None)


def _in_parallel(function: Callable[[Shader], None], jobs: deque[Shader]) -> None:
    """This thread works too, since Python starts no other once it has begun to exit."""
    failures: list[Error] = []

    def work() -> None:
        try:
            with contextlib.suppress(IndexError):
                while True:
                    function(jobs.popleft())
        except Error as error:
            failures.append(error)
        finally:
            jobs.clear()

    threads = []
    with contextlib.suppress(RuntimeError):
        for _ in range(min(len(jobs), os.cpu_count() or 1) - 1):
            (thread := threading.Thread(target=work)).start()
            threads.append(thread)
    work()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]


def _destroy_pipelines(queue: Queue, handles: dict[str, int]) -> None:
    for handle in handles.values():
        queue.api.DestroyPipeline(queue.device, handle, None)


class Recording:
    """A command buffer, which `record` fills. It starts with a barrier, and so sees all that was submitted before."""

    def __init__(self, queue: Queue, record: Callable[[Recording], None]) -> None:
        self._api = queue.api
        self.kept: list[Any] = []  # what the commands use, and nothing else owns
        queue.collect()
        with queue.locked():
            info = vk.CommandBufferAllocateInfo(commandPool=queue.command_pool, commandBufferCount=1)
            self.handle = made(self._api.AllocateCommandBuffers, queue.device, info)
            handles = byref(ctypes.c_void_p(self.handle))
            queue.release_after(self, self._api.FreeCommandBuffers, queue.device, queue.command_pool, 1, handles)
            self._api.BeginCommandBuffer(self.handle, _BEGINNING)
            self.barrier()
            record(self)
            self._api.EndCommandBuffer(self.handle)

    def barrier(self) -> None:
        self._api.CmdPipelineBarrier(self.handle, _STAGES, _STAGES, 0, 1, _FOR_THE_DEVICE, 0, None, 0, None)

    def show_to_host(self) -> None:
        host = api.PIPELINE_STAGE_HOST_BIT
        self._api.CmdPipelineBarrier(self.handle, _STAGES, host, 0, 1, _FOR_THE_HOST, 0, None, 0, None)

    def copy(self, destination: tuple[int, int], source: tuple[int, int], size: int) -> None:
        """Each place is a buffer and an offset."""
        self._api.CmdCopyBuffer(
            self.handle, source[0], destination[0], 1, struct.pack("3Q", source[1], destination[1], size)
        )

    def dispatch(self, pipeline: int, layout: int, addresses: Sequence[int], groups: Sequence[int]) -> None:
        constants = struct.pack(f"{len(addresses)}Q", *addresses)
        self._api.CmdBindPipeline(self.handle, api.PIPELINE_BIND_POINT_COMPUTE, pipeline)
        self._api.CmdPushConstants(self.handle, layout, api.SHADER_STAGE_COMPUTE_BIT, 0, len(constants), constants)
        self._api.CmdDispatch(self.handle, *groups)

    def reset_timestamps(self, pool: int, count: int) -> None:
        self._api.CmdResetQueryPool(self.handle, pool, 0, count)

    def timestamp(self, pool: int, number: int) -> None:
        self._api.CmdWriteTimestamp(self.handle, api.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, number)


class Recordings(dict[Key, Recording], Generic[Key]):
    """Commands hold addresses, so there is a recording for each set of those, made when it is first looked up."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, queue: Queue, record: Callable[[Recording, Key], None]) -> None:
        self._queue, self._record = queue, record

    def __missing__(self, key: Key) -> Recording:
        with self._queue.locked():
            recording = Recording(self._queue, lambda recording: self._record(recording, key))
            if len(self) >= _KEPT_RECORDINGS:
                del self[next(iter(self))]
            self[key] = recording
        return recording
