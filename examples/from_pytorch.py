"""Takes a PyTorch model to Fusewright by way of torchax: compiled at once, and saved for batches of any size.

pip install "fusewright[jax]" torch torchax
"""

import tempfile
from pathlib import Path

import jax
import numpy as np
import torch
import torchax

import fusewright as fw


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(1, 8, kernel_size=3)
        self.norm = torch.nn.BatchNorm2d(8)
        self.linear = torch.nn.Linear(8, 10)

    def forward(self, images):
        features = torch.nn.functional.gelu(self.norm(self.convolution(images)))
        return self.linear(features.amax((2, 3))).log_softmax(1)


def compare(how, result, images):
    with torch.no_grad():
        expected = model(images).numpy()
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)
    print(f"{how}, batch of {len(images)}: within {np.abs(result - expected).max():.1e} of PyTorch")


torch.manual_seed(0)
model = Classifier().eval()
weights, function = torchax.extract_jax(model)


def forward(images):
    return function(weights, (images,))


images = torch.randn(4, 1, 28, 28)
compare("fw.jit", fw.jit(forward)(images.numpy()), images)

any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 1, 28, 28"), np.float32)
with tempfile.TemporaryDirectory() as folder:
    saved = Path(folder) / "classifier.mlir"
    saved.write_text(jax.export.export(jax.jit(forward))(any_batch).mlir_module())
    classify = fw.compile(saved)  # this much needs neither PyTorch nor JAX

for batch in (1, 7):
    images = torch.randn(batch, 1, 28, 28)
    compare("saved", classify(images.numpy()), images)
