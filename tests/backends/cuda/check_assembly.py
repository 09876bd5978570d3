"""Gives NVIDIA's own assembler the PTX of HLO files. It needs no GPU, and exits 1 if any is refused."""

import argparse
import re
import sys
from pathlib import Path

import fusewright as fw

ARCHITECTURES = ("sm_80", "sm_90")


def complaint(ptx, arch):
    """What the assembler says against the text, or None."""
    from cuda.bindings import nvjitlink

    handle = nvjitlink.create(1, [f"-arch={arch}"])
    try:
        nvjitlink.add_data(handle, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "program.ptx")
        nvjitlink.complete(handle)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(handle))
        nvjitlink.get_error_log(handle, log)
        return f"{error}: {log.decode()}"
    finally:
        nvjitlink.destroy(handle)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--skip", default="$^", help="leave out names that match this regular expression")
    parser.add_argument("--every", type=int, default=1, help="only every Nth file")
    options = parser.parse_args()
    found = [path for folder in options.folders for path in sorted(folder.glob("*.hlo"))]
    files = [path for path in found if not re.search(options.skip, path.stem)][:: options.every]
    refused = 0
    for path in files:
        for arch in ARCHITECTURES:
            if problem := complaint(fw.compile(path, target="cuda", arch=arch).emit("ptx"), arch):
                refused += 1
                print(f"{path.name} for {arch}: {problem}", flush=True)
    print(f"nvJitLink: {len(files) * len(ARCHITECTURES) - refused} accepted, {refused} refused")
    return 1 if refused or not files else 0


if __name__ == "__main__":
    sys.exit(main())
