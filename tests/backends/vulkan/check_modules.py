"""Gives Khronos's spirv-val every kernel of HLO files, for several kinds of device. Exits 1 if any is refused."""

import argparse
import itertools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import fusewright as fw
from fusewright.backends.vulkan.compilation import Compilation
from fusewright.backends.vulkan.features import BASELINE, Features
from fusewright.options import Options

_WIDTHS = (16, 32, 64)
DEVICES = {
    "lavapipe": replace(BASELINE, float32_atomic_add=True).with_driver(13),
    "most": replace(
        BASELINE,
        float32_atomic_add=True,
        float64_atomic_add=True,
        float16=True,
        preserves_specials=_WIDTHS,
        preserves_subnormals=_WIDTHS,
        rounds_to_even=_WIDTHS,
        shuffle_threads=64,
        fused_multiply_add=True,
    ),
    "least": Features(),
}


def complaint(data):
    """What the validator says against a module, or None."""
    done = subprocess.run(["spirv-val", "--target-env", "vulkan1.2", "-"], input=data, capture_output=True)
    return (done.stdout + done.stderr).decode() if done.returncode else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--every", type=int, default=1, help="only every Nth file")
    parser.add_argument("--device", choices=DEVICES, help="without, the files take turns")
    options = parser.parse_args()
    files = [path for folder in options.folders for path in sorted(folder.glob("*.hlo"))][:: options.every]
    problems, too_wide = {}, 0
    for path, device in zip(files, itertools.cycle([options.device] if options.device else DEVICES)):
        try:
            modules = Compilation(fw.parse(path), Options(target="vulkan"), DEVICES[device]).kernels.modules
        except fw.Error as error:
            if device != "least" or "needs 64-bit" not in str(error):
                raise
            too_wide += 1
            continue
        for name, data in modules.items():
            problems[data] = problems[data] if data in problems else complaint(data)
            if problems[data]:
                print(f"{path.name}, {name}, for {device}: {problems[data]}", flush=True)
    refused = sum(map(bool, problems.values()))
    print(f"spirv-val: {len(problems) - refused} accepted, {refused} refused; {too_wide} files too wide for the least")
    return 1 if refused or not problems else 0


if __name__ == "__main__":
    sys.exit(main())
