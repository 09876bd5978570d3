"""Run the loop-fusion cases in a folder step by step. Its NOTICE.md gives their format. Needs spirv-val."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from fusewright import spirv
from fusewright.errors import Error


class Failure(Exception):
    pass


def expect(holds: object, cause: str) -> None:
    if not holds:
        raise Failure(cause)


def check_patterns(module: spirv.Module, patterns: str, scratch: Path) -> None:
    spirv.validate(module)
    verdict = subprocess.run(["spirv-val", "-"], input=spirv.write(module), capture_output=True, check=False)
    expect(verdict.returncode == 0, f"spirv-val: {verdict.stderr.decode()}")
    scratch.write_text(patterns + "\n", encoding="utf-8")
    text = spirv.disassemble(module, raw_id=True, header=False)
    command = [sys.executable, "-m", "filecheck", str(scratch)]
    verdict = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    expect(verdict.returncode == 0, f"the patterns do not match: {(verdict.stdout + verdict.stderr).decode()}")


def check_pair(analysis: spirv.Analysis, step: dict[str, Any]) -> bool:
    """Judge a pair, and fuse it if asked. Returns whether the case goes on."""
    first, second = (analysis.loops[number] for number in step["pair"])
    incompatible = spirv.why_incompatible(analysis, first, second)
    illegal = spirv.why_illegal(analysis, first, second)
    if "illegal_anyway" in step:
        expect(illegal, "called legal")
    elif "legal" in step or "conservative" not in step:
        expect((incompatible is None) == step["compatible"], str(incompatible or "called compatible"))
    if "unsafe" in step:
        expect(illegal, "called legal, though fusing changes a value")
        return False
    if "legal" in step and "conservative" not in step:
        expect((illegal is None) == step["legal"], str(illegal or "called legal"))
    if step.get("fuse"):
        spirv.fuse(analysis, first, second)
    return True


def run_case(path: Path, case: dict[str, Any], scratch: Path) -> None:
    module = spirv.assemble(path.read_text(encoding="utf-8"), path.name, version=(1, 1), preserve_numeric_ids=True)
    spirv.validate(module)
    for number, step in enumerate([{"loops": case["loops"]}, *case["steps"]]):
        analysis = spirv.analyse(module, module.functions[0])
        try:
            if "pair" in step:
                if not check_pair(analysis, step):
                    return
            elif "loops" in step:
                expect(len(analysis.loops) == step["loops"], f"there are {len(analysis.loops)} loops")
            elif "create_preheaders" in step:
                expect(all(loop.preheader for loop in spirv.create_preheaders(analysis).loops), "a loop has none")
            elif "lcssa" in step:
                spirv.close_loop(analysis, analysis.loops[step["lcssa"]])
            elif "pass" in step:
                decisions = spirv.fuse_loops(module, max_registers=step["pass"]["max_registers"])
                if "conservative" in step and any(decision.refusal is None for decision in decisions):
                    return
            else:
                check_patterns(module, step["check"], scratch)
            spirv.validate(module)
        except (Failure, Error) as failure:
            raise Failure(f"step {number} ({next(iter(step))}): {failure}") from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds expectations.json and NAME.spvasm")
    folder = parser.parse_args().folder
    cases = json.loads((folder / "expectations.json").read_text(encoding="utf-8"))
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in cases.items():
            try:
                run_case(folder / f"{name}.spvasm", case, Path(scratch, "patterns"))
            except Failure as failure:
                failed += 1
                print(f"FAILED {name}: {failure}")
    print(f"{len(cases) - failed} of {len(cases)} fusion cases passed")
    return 1 if failed or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
