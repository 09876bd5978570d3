"""Trains a classifier with a step that JAX dumped as HLO, using only NumPy and Fusewright."""

from pathlib import Path

import numpy as np

import fusewright as fw

step = fw.compile(Path(__file__).with_name("mlp_train_step.hlo"))

random = np.random.default_rng(0)
centres = random.standard_normal((10, 32), np.float32)
weights = [0.1 * random.standard_normal(dims, np.float32) for dims in ((32, 128), 128, (128, 10), 10)]

for number in range(201):
    labels = random.integers(0, 10, 256, np.int32)
    points = 0.5 * centres[labels] + random.standard_normal((256, 32), np.float32)
    loss, *weights = step(points, labels, *weights)
    if number % 50 == 0:
        print(f"step {number:3}  loss {loss:.3f}")
