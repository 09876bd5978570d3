"""Runs cases of the corpus with optional passes left out, verifying each pass, or evaluates them after every pass."""

import argparse
import importlib
import os
import sys
from pathlib import Path

import fusewright as fw
from fusewright.api.levels import compiler_for, evaluate
from fusewright.options import Options
from fusewright.passes.pipeline import Level


def problems(cases, file, options):
    case, module = cases.load(file.with_suffix(".npz")), fw.parse(file)
    chosen = {"target": options.target, "without": options.without, "cache": False}
    results = {}

    def note(row, compilation, seconds):
        if row.level is not Level.CODE:
            results[row.name] = evaluate(compilation, row.level, case.args)

    if options.levels:
        compiler_for(Options(**chosen)).compile(module, note)
    else:
        results["write-code"] = cases.leaves(fw.compile(module, **chosen)(*case.args))
    return [f"after {name}, {found}" for name, leaves in results.items() if (found := cases.mismatch(leaves, case))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", type=Path, help="folders of cases")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--without", action="append", default=[], metavar="NAME")
    parser.add_argument("--levels", action="store_true", help="evaluate each level, in the place of the code")
    parser.add_argument("--every", type=int, default=1, help="take one case in so many")
    options = parser.parse_args()
    os.environ["FUSEWRIGHT_VERIFY"] = "1"
    sys.path.append(str(options.suites[0].resolve().parent))
    cases = importlib.import_module("cases")
    files = [file for suite in options.suites for file in sorted(suite.glob("*.hlo"))][:: options.every]
    failed = 0
    for file in files:
        try:
            found = problems(cases, file, options)
        except fw.Error as error:
            found = [error.cause.splitlines()[0]]
        if found:
            failed += 1
            print(f"{file.parent.name}/{file.name}: {found[0]}", flush=True)
    print(f"{options.target}: {len(files) - failed} passed, {failed} failed")
    sys.exit(bool(failed or not files))


if __name__ == "__main__":
    main()
