"""Damaged programs give the right answer or an `fw.Error`, and nothing else.

A fixed number of seeded cases is tried, or as many as fit in FUSEWRIGHT_FUZZ_SECONDS for each language.
"""

import itertools
import os
import random
import re
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright.tools.cli.arrays import result_leaves

SECONDS = float(os.environ.get("FUSEWRIGHT_FUZZ_SECONDS", 0))
CASES = 200
MOST_ELEMENTS = 1 << 16  # a larger program is compiled, but not run

STABLEHLO = [path.read_text() for path in sorted((Path(__file__).parent / "stablehlo").glob("*.mlir"))]
NUMBER = re.compile(r"(?<![%A-Za-wyz_.\d])\d+")
TOKEN = re.compile(r"[%@#!]?[\w.\-]+|\S")
NUMBERS = [0, 1, 2, 3, 4, 5, -1, -2, 33, 2**31 - 1, 2**31, 2**63 - 1, 2**63, -(2**63), 10**30, "1e999", "0.5", "", "?"]
STRAY = ["\0", '"', "'", "//", "/*", "\ufeff", "\ud800", "é", "٣", "²", "\\", *"{}()[]<>,:=%@#!^-"]


def damaged(text, chance):
    """The text after a cut, a swap, a repeat, or an edit of one number or word."""
    kind = chance.choice(["cut", "swap", "repeat", "number", "number", "word", "word", "stray", "end"])
    pattern = NUMBER if kind == "number" else TOKEN if kind == "word" else chance.choice([TOKEN, re.compile(r".*\n")])
    pieces = list(pattern.finditer(text))
    if len(pieces) < 2:
        return text
    one, other = chance.sample(pieces, 2)
    if kind == "swap":
        one, other = sorted((one, other), key=re.Match.start)
        return text[: one.start()] + other[0] + text[one.end() : other.start()] + one[0] + text[other.end() :]
    alike = [piece[0] for piece in pieces if piece[0][0] == one[0][0] or (piece[0].isalpha() and one[0].isalpha())]
    new = {
        "repeat": one[0] * chance.choice([2, 2, 3, 2000]),
        "number": str(chance.choice(NUMBERS)),
        "word": chance.choice(alike),
        "stray": one[0] + chance.choice(STRAY),
    }.get(kind, "")
    return text[: one.start()] + new + ("" if kind == "end" else text[one.end() :])


def instructions(module):
    return [each for computation in module.computations() for each in computation.instructions]


def combiners(module):
    """Damage to one of these may leave it with no right answer, by making it depend on the order."""
    return {
        tuple(
            (each.opcode, *map(callee.instructions.index, each.operands))
            for each in (*callee.instructions, callee.root)
        )
        for caller in instructions(module)
        if caller.opcode not in ("call", "while", "conditional")
        for callee in caller.called()
    }


def argument(shape, numbers):
    if shape.is_tuple:
        return tuple(argument(element, numbers) for element in shape.elements)
    return numbers.integers(0, 4, shape.dims).astype(shape.dtype.numpy) if shape.is_array else None


@contextmanager
def processor_time_limit(seconds):
    def expire(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def outcome(text, original):
    try:
        module = fw.parse(text)
    except fw.Error as error:
        assert re.match(r"<string>:\d+:\d+: error: ", str(error))
        return "refused"
    printed = str(module)
    assert str(fw.parse(printed)) == printed
    if printed == str(original):
        return "unchanged"
    try:
        reference, compiled = (fw.compile(module, target=target, cache=False) for target in ("interpreter", "cpu"))
        if any(leaf.size > MOST_ELEMENTS for each in instructions(module) for leaf in each.shape.leaves()):
            return "compiled"
        numbers = np.random.default_rng(0)
        arguments = [argument(parameter.shape, numbers) for parameter in module.entry.parameters]
        with processor_time_limit(0.3):
            expected = reference(*arguments)
    except fw.Error:
        return "refused"
    except TimeoutError:  # the damage has made a loop that is valid, and long or endless
        return "compiled"
    got = compiled(*arguments)
    if not combiners(module) <= combiners(original):
        return "compiled"
    for ours, theirs in zip(result_leaves(got), result_leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5 * (ours.dtype.kind in "fc"), strict=True)
    return "right"


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="an endless loop is stopped by a POSIX timer")
@pytest.mark.parametrize("language", ["hlo", "stablehlo"])
def test_damage_gives_a_right_answer_or_an_error(language):
    texts = STABLEHLO if language == "stablehlo" else [str(fw.parse(text)) for text in STABLEHLO]
    programs = [(text, fw.parse(text)) for text in texts]
    outcomes, end = set(), time.monotonic() + SECONDS
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()) if SECONDS else range(CASES):
        chance = random.Random(seed)
        text, original = chance.choice(programs)
        for _ in range(chance.choice([1, 1, 2])):
            text = damaged(text, chance)
        try:
            outcomes.add(outcome(text, original))
        except Exception as error:
            error.add_note(f"with seed {seed}, which gives:\n{text!a}".replace("\\n", "\n"))
            raise
    assert outcomes >= {"refused", "right"}
