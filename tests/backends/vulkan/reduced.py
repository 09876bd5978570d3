"""Compiles as if the device had less than it has."""

from dataclasses import replace

from fusewright.backends.vulkan import device
from fusewright.backends.vulkan.features import Features

_find_features = device.find_features

# The least that Vulkan allows, and nothing known of the driver's arithmetic.
LEAST = {
    name: value
    for name, value in vars(Features()).items()
    if name not in ("resident_threads", "loop_trips", "optimises_wrongly", "gains_by_unrolling")
    and not name.startswith(("preserves", "rounds", "flushes", "independent"))
}


def reduce_features(monkeypatch, **changes):
    monkeypatch.setattr(device, "find_features", lambda options: replace(_find_features(options), **changes))
