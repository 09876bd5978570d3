"""Exports cases of the corpus, and runs them from C. Exits 1 if any is wrong, or is refused without a host call."""

import argparse
import importlib
import re
import sys
import tempfile
from pathlib import Path

from running import Machine

import fusewright as fw

HOST_CALL = re.compile(r"lapack_|infeed|outfeed|callback")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", type=Path, help="folders of cases")
    parser.add_argument("--isa", choices=["aarch64", "x86_64"], help="without, this machine's")
    parser.add_argument("--arch")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--match", default="", help="only names that match this regular expression")
    parser.add_argument("--skip", default="$^", help="leave out names that match this one")
    parser.add_argument("--every", type=int, default=1, help="only every Nth case")
    options = parser.parse_args()
    sys.path.append(str(options.suites[0].resolve().parent))
    cases = importlib.import_module("cases")

    found = [path for suite in options.suites for path in sorted(suite.glob("*.hlo"))]
    wanted = [path for path in found if re.search(options.match, path.stem) and not re.search(options.skip, path.stem)]
    counts = dict.fromkeys(["passed", "refused", "failed"], 0)
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(folder, options.isa)
        for program in wanted[:: options.every]:
            case = cases.load(program.with_suffix(".npz"))
            try:
                results = machine.run(fw.parse(program), case.args, arch=options.arch, threads=options.threads)
                problem = cases.mismatch(results, case)
            except (fw.Error, AssertionError) as error:
                problem = str(error)
                if "host call" in problem and HOST_CALL.search(program.read_text()):
                    counts["refused"] += 1
                    continue
            counts["failed" if problem else "passed"] += 1
            if problem:
                print(f"{program.parent.name}/{program.name}: {problem}", flush=True)
    print(f"export for {options.isa or 'this machine'}:", ", ".join(f"{n} {kind}" for kind, n in counts.items()))
    return int(bool(counts["failed"]) or not counts["passed"])


if __name__ == "__main__":
    sys.exit(main())
