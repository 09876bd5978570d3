"""Times whole networks beside XLA, PyTorch and ONNX Runtime, and prints Markdown.

The weights are seeded constants, which each engine may prepare as it likes. A ratio is the quickest other engine's time
over ours.
"""

from __future__ import annotations

import argparse
import io
import math
import re
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import onnxruntime
import torch
from cpu import favour_xla, race
from jax import lax
from torch.nn import functional

import fusewright as fw

WIDTH, HEADS = 768, 12


class Model:
    """Makes each weight when its name is first asked for. A subclass has one library's layers."""

    def __init__(self) -> None:
        self._weights: dict[str, Any] = {}

    def weight(self, name: str, *dims: int, inputs: int = 100) -> Any:
        if name not in self._weights:
            values = np.random.default_rng(list(name.encode())).standard_normal(dims, np.float32)
            self._weights[name] = self.own(values / np.float32(math.sqrt(inputs)))
        return self._weights[name]

    def own(self, values: np.ndarray) -> Any:
        raise NotImplementedError

    def linear(self, name: str, x: Any, outputs: int) -> Any:
        inputs = int(x.shape[-1])
        return x @ self.weight(name, inputs, outputs, inputs=inputs) + self.weight(f"{name} bias", outputs)

    def filters(self, name: str, inputs: int, outputs: int, side: int) -> tuple[Any, Any]:
        kernel = self.weight(name, outputs, inputs, side, side, inputs=inputs * side * side)
        return kernel, self.weight(f"{name} bias", outputs)


class InJax(Model):
    """Images have their channels last."""

    relu, relu6, pixels = staticmethod(jax.nn.relu), staticmethod(jax.nn.relu6), (1, 2)
    gelu = staticmethod(partial(jax.nn.gelu, approximate=False))
    attention = staticmethod(jax.nn.dot_product_attention)

    def own(self, values: np.ndarray) -> Any:
        return values.transpose(2, 3, 1, 0) if values.ndim == 4 else values

    def convolve(self, name: str, x: Any, outputs: int, side: int = 1, stride: int = 1, groups: int = 1) -> Any:
        kernel, bias = self.filters(name, x.shape[-1] // groups, outputs, side)
        padding, labels = [(side // 2, side // 2)] * 2, ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, labels, groups) + bias

    def pool(self, x: Any) -> Any:
        return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])

    def normalize(self, x: Any, scale: Any, bias: Any) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * scale + bias


class InTorch(Model):
    relu, relu6, gelu = (staticmethod(each) for each in (functional.relu, functional.relu6, functional.gelu))
    pool, pixels = staticmethod(partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1)), (2, 3)

    def own(self, values: np.ndarray) -> Any:
        layout = torch.channels_last if values.ndim == 4 else torch.contiguous_format
        return torch.from_numpy(values).contiguous(memory_format=layout)

    def convolve(self, name: str, x: Any, outputs: int, side: int = 1, stride: int = 1, groups: int = 1) -> Any:
        kernel, bias = self.filters(name, int(x.shape[1]) // groups, outputs, side)
        return functional.conv2d(x, kernel, bias, stride, side // 2, groups=groups)

    def normalize(self, x: Any, scale: Any, bias: Any) -> Any:
        return functional.layer_norm(x, (WIDTH,), scale, bias)

    def attention(self, *heads: Any) -> Any:
        return functional.scaled_dot_product_attention(*(x.transpose(1, 2) for x in heads)).transpose(1, 2)


def resnet50(model: Any, x: Any) -> Any:
    x = model.pool(model.relu(model.convolve("stem", x, 64, 7, 2)))
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            name, width, stride = f"{stage}.{block}", 64 << stage, 2 if stage and not block else 1
            y = model.relu(model.convolve(f"{name} in", x, width))
            y = model.relu(model.convolve(name, y, width, 3, stride))
            skipped = x if block else model.convolve(f"{name} skip", x, 4 * width, 1, stride)
            x = model.relu(model.convolve(f"{name} out", y, 4 * width) + skipped)
    return model.linear("classes", x.mean(model.pixels), 1000)


def mobilenet_v2(model: Any, x: Any) -> Any:
    x, inputs = model.relu6(model.convolve("stem", x, 32, 3, 2)), 32
    for n, width in enumerate([16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]):
        wide, stride = inputs * (6 if n else 1), 2 if width != inputs and width in (24, 32, 64, 160) else 1
        y = model.relu6(model.convolve(f"{n} in", x, wide)) if n else x
        y = model.convolve(f"{n} out", model.relu6(model.convolve(str(n), y, wide, 3, stride, wide)), width)
        x, inputs = x + y if width == inputs else y, width
    return model.linear("classes", model.relu6(model.convolve("last", x, 1280)).mean(model.pixels), 1000)


def encoder(model: Any, x: Any) -> Any:
    """Half of BERT-base."""

    def normalize(name: str, x: Any) -> Any:
        return model.normalize(x, model.weight(f"{name} scale", WIDTH, inputs=1), model.weight(f"{name} shift", WIDTH))

    for n in range(6):
        heads = [model.linear(f"{n} {part}", x, WIDTH).reshape(1, -1, HEADS, WIDTH // HEADS) for part in "qkv"]
        x = normalize(f"{n} first", x + model.linear(f"{n} o", model.attention(*heads).reshape(1, -1, WIDTH), WIDTH))
        hidden = model.gelu(model.linear(f"{n} up", x, 4 * WIDTH))
        x = normalize(f"{n} second", x + model.linear(f"{n} down", hidden, WIDTH))
    return x


NETWORKS = {
    "ResNet-50": (resnet50, (1, 224, 224, 3)),
    "MobileNetV2": (mobilenet_v2, (1, 224, 224, 3)),
    **{f"encoder, {tokens} tokens": (encoder, (1, tokens, WIDTH)) for tokens in (16, 128, 1024)},
}


def engines(network: Callable[..., Any], x: np.ndarray) -> dict[str, Callable[[], Any]]:
    in_jax, module, saved = partial(network, InJax()), torch.nn.Module(), io.BytesIO()
    module.forward = partial(network, InTorch())
    tensor = torch.from_numpy(x).movedim(-1, 1) if x.ndim == 4 else torch.from_numpy(x)
    module(tensor)  # so that the weights exist, and are constants of the export
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (tensor,), saved, input_names=["x"], dynamo=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # idle, it would take the next one's cores
    session, given = onnxruntime.InferenceSession(saved.getvalue(), settings), {"x": np.ascontiguousarray(tensor)}
    by_xla, on_device = jax.jit(in_jax), jax.device_put(x)
    return {
        "XLA": lambda: by_xla(on_device).block_until_ready(),
        "PyTorch": partial(module, tensor),
        "ONNX Runtime": lambda: session.run(None, given)[0],
        "ours": partial(fw.jit(in_jax), x),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only networks whose name matches")
    pattern = parser.parse_args().match
    favour_xla()
    print("| network | XLA, ms | PyTorch, ms | ONNX Runtime, ms | ours, ms | ratio |\n| --- |" + " ---: |" * 5)
    ratios = []
    for name, (network, dims) in NETWORKS.items():
        if re.search(pattern, name):
            calls = engines(network, np.random.default_rng(0).standard_normal(dims, np.float32))
            expected = np.asarray(calls["XLA"]())
            for engine, call in calls.items():
                np.testing.assert_allclose(call(), expected, atol=1e-3 * np.abs(expected).max(), err_msg=engine)
            *theirs, ours = race(list(calls.values()))
            ratios.append(min(theirs) / ours)
            print(f"| {name} | {' | '.join(f'{each * 1e3:.1f}' for each in (*theirs, ours))} | {ratios[-1]:.2f} |")
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
