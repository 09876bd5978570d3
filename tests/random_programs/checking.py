"""Compares targets with the interpreter on random programs.

cd tests && python -m random_programs.checking cpu cuda-sim vulkan --first 0 --count 10000
"""

import argparse
import itertools
import random
import sys

import numpy as np

import fusewright as fw
from fusewright.api.levels import compiler_for, evaluate
from fusewright.options import Options
from fusewright.passes.driver import optional_names
from fusewright.passes.pipeline import Level
from random_programs import Program
from random_programs.calls import LOG


def outcome(executable, args):
    LOG.clear()
    return [*executable(*args), *LOG]


def check(number, target, large=0.3, levels=False):
    """With `levels`, the program is also evaluated after each pass."""
    choices = random.Random(number)
    program = Program(choices, large)
    options = {"threads": choices.choice([1, 2, 5])} if target == "cpu" else {}
    if choices.random() < 0.25:
        options["without"] = choices.choice(["all", choices.sample(optional_names(), 3)])
    if choices.random() < 0.25:
        options["donate"] = range(len(program.args))

    def compare(results):
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)

    def check_level(row, compilation, seconds):
        if row.level is not Level.CODE:
            compare(outcome(lambda *args: evaluate(compilation, row.level, args), program.args))

    try:
        expected = outcome(fw.compile(program.text, target="interpreter"), program.args)
        if levels:
            compiler_for(Options(target, **options)).compile(fw.parse(program.text), check_level)
        executable = fw.compile(program.text, target=target, cache=False, **options)
        for _ in range(2):
            args = [arg.copy() for arg in program.args]
            compare(outcome(executable, args))
            for arg, original in zip(args, program.args) if "donate" not in options else ():
                np.testing.assert_array_equal(arg, original)
    except Exception as error:
        error.add_note(f"in program {number} for {target}, with {options}:\n{program.text}")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="+", help="which take turns")
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--large", type=float, default=0.3, help="the share of programs with large arrays")
    parser.add_argument("--levels", action="store_true", help="evaluate the program after each pass too")
    options = parser.parse_args()
    failed = False
    for number, target in zip(range(options.first, options.first + options.count), itertools.cycle(options.targets)):
        print(number, target, end=" ", flush=True)  # first, in case the process dies
        try:
            check(number, target, options.large, options.levels)
            print("ok")
        except Exception as error:
            failed = True
            print(f"FAILED {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
