"""Compare the assembler and disassembler with SPIRV-Tools' on every module under a folder.

Each module is also transformed, as it is and after `spirv-opt -O`, and spirv-val must accept every result.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from fusewright import spirv


def tool(*command: str, data: bytes) -> bytes:
    output = () if command[0] == "spirv-val" else ("-o", "-")
    return subprocess.run([*command, *output, "-"], input=data, capture_output=True, check=True).stdout


def without_generator(binary: bytes) -> bytes:
    return binary[:8] + binary[12:]


def statements(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if not line.lstrip().startswith(";")]


def faults(path: Path) -> Iterator[str]:
    data = path.read_bytes()
    text = data if path.suffix == ".spvasm" else tool("spirv-dis", data=data)
    for preserve in (False, True):
        theirs = tool("spirv-as", "--target-env", "spv1.1", *["--preserve-numeric-ids"] * preserve, data=text)
        ours = spirv.write(spirv.assemble(text.decode(), version=(1, 1), preserve_numeric_ids=preserve))
        if without_generator(ours) != without_generator(theirs):
            yield f"the assembler differs from spirv-as, {preserve=}"

    binary = theirs if path.suffix == ".spvasm" else data
    if spirv.write(spirv.read(binary)) != binary:
        yield "reading and writing changes the bytes"
    for raw_id in (False, True):
        wanted = tool("spirv-dis", "--no-header", *["--raw-id"] * raw_id, data=binary).decode()
        if statements(spirv.disassemble(spirv.read(binary), raw_id=raw_id, header=False)) != statements(wanted):
            yield f"the disassembler differs from spirv-dis, {raw_id=}"

    for source in (binary, tool("spirv-opt", "-O", data=binary)):
        for transform in (spirv.promote_locals, spirv.fuse_loops):
            module = spirv.read(source)
            spirv.validate(module)
            transform(module)
            spirv.validate(module)
            tool("spirv-val", data=spirv.write(module))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(path for path in parser.parse_args().folder.rglob("*") if path.suffix in (".spv", ".spvasm"))
    failed = 0
    for path in paths:
        try:
            found = list(faults(path))
        except subprocess.CalledProcessError as error:
            found = [f"{error.cmd[0]}: {error.stderr.decode()}"]
        if found:
            failed += 1
            print(f"FAILED {path}: {'; '.join(found)}")
    print(f"{len(paths) - failed} of {len(paths)} modules agree with SPIRV-Tools")
    return 1 if failed or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
