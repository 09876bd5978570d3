"""The command that lists devices."""

from __future__ import annotations

from fusewright.errors import Error


def devices() -> None:
    """List what each target finds, or say why it finds nothing."""
    from fusewright.api.targets import TARGETS, find_device

    width = max(map(len, TARGETS))
    for target in TARGETS:
        try:
            lines = [f"{n:<4}  {device}" for n, device in enumerate(find_device(target).describe_all(target))]
        except Error as error:
            lines = [f"none  {error}"]
        for line in lines:
            print(f"{target:{width}}  {line}", flush=True)
