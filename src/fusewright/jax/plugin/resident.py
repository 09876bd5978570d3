"""What JAX's arrays need when they are in a GPU's memory. Nothing here is loaded for a CPU.

jaxlib asks PJRT to wait, and to copy to the host, in places where no Python may run, and knows DLPack's devices only by
the platform's name. So these few methods of its arrays go straight to the buffer of ours that is behind each.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge
from jax._src.array import ArrayImpl
from jax._src.typing import DLDeviceType
from jaxlib import _jax, xla_client

from fusewright.backends.gpu import dlpack
from fusewright.backends.gpu.arrays import DeviceArray
from fusewright.backends.gpu.interface import Gpu
from fusewright.errors import Error
from fusewright.jax.plugin.buffers import SHOWN, TAKE_TENSOR, take_on_host
from fusewright.jax.plugin.devices import MEMORY_KINDS, NAME, platform_of
from fusewright.jax.plugin.references import jax_error
from fusewright.runtime.arguments import address_of
from fusewright.runtime.sharding import Shard

Wrap = Callable[[Any, str, Callable[..., Any]], None]

_show: Callable[[Any], int] = ArrayImpl.unsafe_buffer_pointer  # jaxlib's own, which sets `SHOWN`


def install(client: Any, gpu: Gpu, wrap: Wrap) -> None:
    """`jax.devices("gpu")` then finds ours, and so does a tensor that says that it is on CUDA."""
    _wrap_once(wrap)
    if gpu.dlpack_device[0] == dlpack.CUDA and not {"cuda", "gpu"} & {*jax.config.jax_platforms.split(",")}:  # type: ignore[attr-defined]
        xla_bridge._backends["cuda"] = client


@functools.cache  # JAX starts its platforms again after `clear_backends`
def _wrap_once(wrap: Wrap) -> None:
    xla_bridge._alias_to_platforms["gpu"].append(NAME)
    for name, method in _METHODS.items():
        wrap(ArrayImpl, name, functools.partial(_if_resident, method))
    ArrayImpl._value = property(functools.partial(_if_resident, _value, ArrayImpl._value.fget))  # type: ignore
    wrap(xla_client, "batched_block_until_ready", _block_on_all)
    wrap(_jax, "dlpack_managed_tensor_to_buffer", _import_from_dlpack)
    wrap(_jax, "cuda_array_interface_to_buffer", _import_from_interface)


def _gpu_of(client: Any) -> Gpu | None:
    platform = platform_of(client)
    return platform and platform.gpu


def _home(x: Any) -> Gpu | None:
    """JAX has its own words for an array that is deleted."""
    if x.is_deleted() or x.sharding.memory_kind != MEMORY_KINDS[0]:
        return None
    return _gpu_of(next(iter(x.sharding.device_set)).client)


@contextlib.contextmanager
def _as_jaxs_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise jax_error(error) from error


def _if_resident(method: Callable[..., Any], original: Callable[..., Any], x: Any, **options: Any) -> Any:
    if not (gpu := _home(x)):
        return original(x, **options)
    with _as_jaxs_errors():
        return method(original, x, gpu, **options)


def _behind(x: Any) -> Any:
    """Of an array on one device: ours, a shard, or a NumPy array that each call takes to the GPU."""
    _show(x)
    buffer = SHOWN.get()
    SHOWN.set(None)
    return buffer


def _block_until_ready(original: Callable[..., Any], x: Any, gpu: Gpu) -> Any:
    gpu.synchronize()
    return x


def _block_on_all(original: Callable[..., Any], arrays: Sequence[Any]) -> None:
    original(arrays)
    if gpu := next(filter(None, map(_home, arrays)), None):
        with _as_jaxs_errors():
            gpu.synchronize()


def _value(original: Callable[..., Any], x: Any, gpu: Gpu) -> Any:
    """A guard on transfers is for jaxlib to apply."""
    if x._npy_value is not None or jax.config.jax_transfer_guard_device_to_host not in (None, "allow"):  # type: ignore[attr-defined]
        return original(x)
    value = np.array(_behind(x)).view(x.dtype) if len(x.sharding.device_set) == 1 else _gather(x)
    x._check_if_deleted()  # another thread may have donated it meanwhile
    value.flags.writeable = False
    x._npy_value = value
    return value


def _gather(x: Any) -> np.ndarray:
    value, wholes = np.empty(x.shape, x.dtype), {}
    for shard in x.addressable_shards:
        if type(part := _behind(shard.data)) is Shard:
            if id(part.whole) not in wholes:
                wholes[id(part.whole)] = np.asarray(part.whole)
            value[shard.index] = wholes[id(part.whole)][part.sharding.windows[part.position]]
        elif not shard.replica_id:
            value[shard.index] = np.asarray(part)
    return value


def _pointer(original: Callable[..., Any], x: Any, gpu: Gpu) -> int:
    if type(buffer := _behind(x)) is Shard:
        raise Error(f"on {gpu.name} a shard of a result has no memory of its own; jax.device_put gives it some")
    return buffer.address if isinstance(buffer, DeviceArray) else address_of(buffer)


def _shared_device(gpu: Gpu) -> tuple[int, int]:
    """No library could read Vulkan's memory, so there they are offered a copy on the host."""
    return gpu.dlpack_device if gpu.dlpack_device[0] == dlpack.CUDA else dlpack.HOST


def _dlpack_device(original: Callable[..., Any], x: Any, gpu: Gpu) -> Any:
    original(x)  # which refuses an array on several devices
    kind, number = _shared_device(gpu)
    return DLDeviceType(kind), number


def _export(original: Callable[..., Any], x: Any, gpu: Gpu, *, dl_device: Any = None, **options: Any) -> Any:
    device = x.__dlpack_device__()
    if not isinstance(buffer := _behind(x), DeviceArray):
        buffer = DeviceArray.holding(gpu, np.asarray(buffer))
    buffer.is_read_only |= tuple(dl_device or device) == gpu.dlpack_device and not options.get("copy")
    return buffer.__dlpack__(dl_device=dl_device or device, **options)


_METHODS: dict[str, Callable[..., Any]] = {
    "block_until_ready": _block_until_ready,
    "is_ready": lambda original, x, gpu: gpu.is_idle(),
    "copy_to_host_async": lambda original, x, gpu: None,  # it is a hint, and jaxlib's would wait
    "unsafe_buffer_pointer": _pointer,
    "__dlpack_device__": _dlpack_device,
    "__dlpack__": _export,
}


def _import_from_dlpack(original: Callable[..., Any], tensor: Any, device: Any, *more: Any) -> Any:
    if not (gpu := _gpu_of(device.client)):
        return original(tensor, device, *more)
    earlier = TAKE_TENSOR.set(functools.partial(_take, gpu, tuple(dlpack.head_of(tensor).device)))
    try:
        return original(tensor, device, *more)
    finally:
        TAKE_TENSOR.reset(earlier)


def _take(gpu: Gpu, device: tuple[int, int], described: np.ndarray, copy: bool | None) -> Any:
    if device[0] != dlpack.CUDA:
        return take_on_host(described, copy) if copy is False else DeviceArray.holding(gpu, described)
    if device != gpu.dlpack_device:
        raise Error(f"the tensor is on cuda:{device[1]}, but JAX runs on {gpu.name}; FUSEWRIGHT_DEVICE chooses the GPU")
    try:
        array = DeviceArray.borrowing(gpu, described, may_copy=copy is not False)
    except BufferError:
        raise Error("the array is not aligned to 16 bytes, or not row-major.") from None  # words that JAX looks for
    return array.copy() if copy and array.is_read_only else array


def _import_from_interface(original: Callable[..., Any], *, cai: Any, gpu_backend: Any, **more: Any) -> Any:
    """`jnp.array` of CuPy's, Numba's or PyTorch's. That interface names no owner to keep alive, so it is a copy."""
    if not (gpu := _gpu_of(gpu_backend)) or gpu.dlpack_device[0] != dlpack.CUDA:
        return original(cai=cai, gpu_backend=gpu_backend, **more)
    layout = np.dtype(cai["typestr"]), tuple(cai["shape"]), cai.get("strides")
    with _as_jaxs_errors():
        made = _take(gpu, gpu.dlpack_device, dlpack.describe(None, cai["data"][0], *layout), copy=True)
        return jax.dlpack.from_dlpack(made)
