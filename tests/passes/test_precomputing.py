"""Random programs, with most of their arguments made constants, all the work on which counts as costly."""

import random

import numpy as np
import pytest
from random_programs import Program
from random_programs.checking import outcome

import fusewright as fw
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.passes.cost import constants


def with_constants(program):
    entry, new, made = fw.parse(program.text).entry, {}, []
    for old in entry.instructions:
        new[old] = Instruction(old.name, old.opcode, old.shape, tuple(map(new.get, old.operands)), old.attrs)
        made.append(new[old])
        if old.opcode == "parameter" and (number := old.attrs["number"]):
            new[old] = Instruction(f"{old.name}.known", "constant", old.shape, (), {"value": program.args[number]})
            made.append(new[old])
    return Module("known", Computation(entry.name, made, new[entry.root]))


@pytest.mark.parametrize("first", [0, 10])
def test_random_programs_give_the_same(monkeypatch, first):
    kept = []
    monkeypatch.setattr(constants, "_LEAST_TABLE_BYTES", 0)
    monkeypatch.setattr(constants, "is_worth_keeping", lambda op, work, _: work > 0 and not kept.append(op))
    for seed in range(first, first + 10):
        program = Program(random.Random(seed), 0)
        expected = outcome(fw.compile(program.text, target="interpreter"), program.args)
        results = outcome(fw.compile(with_constants(program), cache=False), program.args)
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=f"seed {seed}")
    assert kept
