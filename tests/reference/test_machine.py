import numpy as np
import pytest

from fusewright.errors import Error
from fusewright.ir.definitions import random
from fusewright.ir.graph.ops import OPS
from fusewright.reference.graph.machine import CALLS
from fusewright.reference.graph.rules import RULES

BRANCHES = """
flip { v = s32[] parameter(0) r = negate(v) }
twice { v = s32[] parameter(0) r = add(v, v) }
small { v = s32[] parameter(0) r = compare(v, s32[] constant(100)), direction=LT }
host { v = s32[] parameter(0) r = s32[] custom-call(v), custom_call_target="xla_ffi_python_cpu_callback" }
"""
THREE = np.int32(3)


def test_every_op_has_a_rule():
    assert sorted(OPS) == sorted({*RULES, *CALLS, *random.OPCODES, "parameter"})


def test_while_tests_first(evaluate):
    operation = "while(x), condition=small, body=twice"
    assert [evaluate(operation, uses=BRANCHES, x=np.int32(x)) for x in (3, 100)] == [192, 100]


@pytest.mark.parametrize(("selector", "want"), [(True, -3), (False, 6), (0, -3), (1, 6), (2, 6), (-2, 6)])
def test_conditional(evaluate, selector, want):
    selector = selector if isinstance(selector, bool) else np.int32(selector)
    assert (
        evaluate("conditional(s, x, x), branch_computations={flip, twice}", uses=BRANCHES, s=selector, x=THREE) == want
    )


def test_scan_in_reverse(evaluate):
    uses = "f { x = s64[] parameter(0) c = s64[] parameter(1) r = tuple(c, add(x, c)) }"
    operation = "scan(x, c), dimensions={0}, num_carries=1, is_reverse=true, to_apply=f"
    outputs, carry = evaluate(operation, uses=uses, x=[1, 2, 4], c=8)
    assert (outputs.tolist(), carry) == ([14, 12, 8], 15)


def test_calls_nest_deeper_than_python_does(evaluate):
    levels = [f"c{i + 1} {{ x = s32[] parameter(0) y = call(x), to_apply=c{i} r = not(y) }}" for i in range(1501)]
    assert (
        evaluate("call(x), to_apply=c1501", uses="\n".join(["c0 { x = s32[] parameter(0) }", *levels]), x=THREE) == -4
    )


def test_tokens_and_copies_pass_values_on(evaluate):
    assert evaluate("add-dependency(copy-done(copy-start(opt-barrier(x))), after-all())", x=THREE) == 3


def test_results_have_memory_of_their_own(evaluate):
    x = np.arange(2)
    first, second, constant = evaluate("tuple(x, x, s64[2] constant({1, 2}))", x=x)
    first += 1
    constant += 1
    assert (x.tolist(), second.tolist()) == ([0, 1], [0, 1])


def test_a_python_callback_raises_only_if_it_is_reached(evaluate):
    operation = "conditional(p, x, x), true_computation=host, false_computation=flip"
    assert evaluate(operation, uses=BRANCHES, p=False, x=THREE) == -3
    with pytest.raises(Error, match="Python callback"):
        evaluate(operation, uses=BRANCHES, p=True, x=THREE)
    with pytest.raises(Error, match="unknown target 'mine'"):
        evaluate(operation, uses=BRANCHES.replace("xla_ffi_python_cpu_callback", "mine"), p=False, x=THREE)


def test_a_program_that_cannot_fit_is_refused(evaluate):
    with pytest.raises(Error, match=r"at broadcast 'r', the program needs 363\.8 TiB of memory"):
        evaluate("s32[10000000,10000000] broadcast(x)", x=THREE)
