"""An open device and its one queue. Each submission has a ticket, which a timeline semaphore counts up to."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable
from ctypes import byref, c_uint64
from typing import Any

from fusewright.backends.gpu.leftovers import Leftovers
from fusewright.backends.vulkan import api
from fusewright.backends.vulkan import structures as vk
from fusewright.backends.vulkan.api import made
from fusewright.backends.vulkan.discovery import PhysicalDevice, chain
from fusewright.errors import Error

_WAIT_NANOSECONDS = 50_000_000  # Python looks for Ctrl-C between waits
_SPIN_SECONDS = 500e-6  # waking a thread takes longer than many kernels do
_MOST_AHEAD = 16  # how often the host checks that it is no further ahead of the device than this


class Queue:
    """Commands are recorded under `with queue.locked()`. All else takes the lock itself."""

    def __init__(self, physical: PhysicalDevice) -> None:
        self.physical, self.api = physical, physical.api
        self._lock = threading.RLock()
        self.locked()  # which refuses after a fork
        self.device = _create_device(physical)
        self._queue = made(self.api.GetDeviceQueue, self.device, physical.family, 0)
        self.command_pool = self.create("CommandPool", vk.CommandPoolCreateInfo(queueFamilyIndex=physical.family))
        timeline = vk.SemaphoreTypeCreateInfo(semaphoreType=api.SEMAPHORE_TYPE_TIMELINE)
        self._semaphore = c_uint64(self.create("Semaphore", vk.SemaphoreCreateInfo(pNext=timeline)))
        self._spin_seconds = 0 if physical.kind == "CPU" else _SPIN_SECONDS
        # Ctrl-C or an error may come between giving a ticket out and knowing that the driver has accepted it.
        self._issued, self._accepted, self._finished = c_uint64(), 0, 0
        self._releases: deque[tuple[int, Callable[..., object], tuple[Any, ...]]] = deque()
        self._leftovers = Leftovers()
        self._commands = ctypes.c_void_p()
        self._submission = vk.SubmitInfo(
            pNext=vk.TimelineSemaphoreSubmitInfo(signalSemaphoreValueCount=1, pSignalSemaphoreValues=self._issued),
            pCommandBuffers=self._commands,
            signalSemaphoreCount=1,
            pSignalSemaphores=self._semaphore,
        )
        self._submission_address = ctypes.addressof(self._submission)
        atexit.register(self._drain)

    def locked(self) -> threading.RLock:
        if self.physical.is_inherited:
            raise Error("Vulkan cannot be used after a fork; start worker processes with the spawn method")
        return self._lock

    def create(self, kind: str, info: Any) -> int:
        return made(getattr(self.api, f"Create{kind}"), self.device, info, None)

    def submit(self, commands: int | None) -> int:
        """Starts a command buffer, and gives its ticket."""
        with self.locked():
            self._commands.value = commands
            self._submission.commandBufferCount = commands is not None
            ticket = self._issued.value = self._issued.value + 1
            self.api.QueueSubmit(self._queue, 1, self._submission_address, 0)
            self._accepted = ticket
        if not ticket % _MOST_AHEAD:
            self.wait(ticket - _MOST_AHEAD)
        return ticket

    def wait(self, ticket: int) -> None:
        if ticket <= self._finished:
            return
        with self.locked():
            if ticket > self._accepted:
                self.submit(None)
        deadline = time.perf_counter() + self._spin_seconds
        while time.perf_counter() < deadline:
            if self._poll() >= ticket:
                return
        info = vk.SemaphoreWaitInfo(semaphoreCount=1, pSemaphores=self._semaphore, pValues=c_uint64(ticket))
        while self.api.WaitSemaphores(self.device, byref(info), _WAIT_NANOSECONDS) == api.TIMEOUT:
            pass
        self._poll()

    def synchronize(self) -> None:
        self.wait(self._issued.value)
        self.collect()

    def is_idle(self) -> bool:
        accepted = self._accepted
        with self.locked():
            return self._poll() >= accepted

    def release_after(self, owner: object, release: Callable[..., object], *args: Any) -> None:
        """Once the owner is gone, and the device has finished all that was submitted by then."""
        self._leftovers.watch(owner, self._release_later, release, args)

    def _release_later(self, release: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._releases.append((self._issued.value, release, args))

    def collect(self) -> None:
        """Releases what the device has finished with."""
        releases = self._releases
        with self.locked():
            self._leftovers.sweep()
            if releases and releases[-1][0] > self._finished:
                self._poll()
            while releases and releases[0][0] <= self._finished:
                _, release, args = releases.popleft()
                release(*args)

    def _poll(self) -> int:
        reached = c_uint64()
        self.api.GetSemaphoreCounterValue(self.device, self._semaphore, byref(reached))
        if reached.value > self._issued.value:  # a lost device may end every wait so, and report success
            api.checked("GetSemaphoreCounterValue", api.ERROR_DEVICE_LOST)
        self._finished = reached.value
        return reached.value

    def _drain(self) -> None:
        """A driver's threads must not be at work while its library is unloaded. Arrays stay usable till then."""
        with contextlib.suppress(Error):
            self.synchronize()


def _create_device(physical: PhysicalDevice) -> int:
    queue = vk.DeviceQueueCreateInfo(queueFamilyIndex=physical.family, queueCount=1, pQueuePriorities=ctypes.c_float(1))
    info = vk.DeviceCreateInfo(
        pNext=chain(physical.wanted_features()),
        queueCreateInfoCount=1,
        pQueueCreateInfos=queue,
        enabledExtensionCount=len(physical.extensions),
        ppEnabledExtensionNames=(ctypes.c_char_p * len(physical.extensions))(*physical.extensions),
    )
    return made(physical.api.CreateDevice, physical.handle, info, None)
