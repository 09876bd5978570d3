import re

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime.arguments import leaves_of

N = 4096  # large enough that a loop exchanges its buffers
A = f"f32[{N}]"
TWO = f"x = {A} parameter(0)\ny = {A} parameter(1)\n"
BACKWARDS = TWO + "r = reverse(y), dimensions={0}\nROOT s = add(x, r)"
LOOP = f"""
more {{
  s = (s32[], {A}) parameter(0)
  i = get-tuple-element(s), index=0
  ROOT more = compare(i, s32[] constant(41)), direction=LT
}}
body {{
  s = (s32[], {A}) parameter(0)
  i = get-tuple-element(s), index=0
  a = get-tuple-element(s), index=1
  r = reverse(a), dimensions={{0}}
  ROOT next = tuple(add(i, s32[] constant(1)), maximum(negate(r), a))
}}
ENTRY main {{
  {TWO}
  loop = while(tuple(s32[] constant(0), x)), condition=more, body=body
  ROOT all = tuple(loop, add(x, y))
}}"""


def arrays():
    return [array.copy() for array in np.random.default_rng(0).normal(size=(2, N)).astype(np.float32)]


def test_a_result_takes_the_donated_memory_and_no_other():
    x, y = arrays()
    expected, kept = x + y[::-1], y.copy()
    executable = fw.compile(BACKWARDS, donate=(0,))
    assert executable(x, y) is x
    assert np.array_equal(x, expected) and np.array_equal(y, kept)
    assert executable.explain().temporary_bytes == 0


def test_nothing_is_written_unless_donated():
    x, y = arrays()
    assert not np.shares_memory(fw.compile(BACKWARDS)(x, y), x)
    assert np.array_equal(x, arrays()[0])


@pytest.mark.parametrize("donate", [0, 1, (0, 1)])
@pytest.mark.parametrize(
    "text",
    [
        TWO + "ROOT t = tuple(y, x)",
        TWO + "ROOT t = tuple(x, x, add(x, y), y)",
        TWO + "ROOT r = reverse(x), dimensions={0}",
        TWO + "m = f32[64,64] reshape(x)\nROOT d = dot(m, m), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        TWO + "a = slice(x), slice={[0:2048]}\nb = slice(y), slice={[1:2049]}\nROOT c = complex(a, b)",
        TWO + "p = slice(y), slice={[0:8]}\nu = dynamic-update-slice(x, p, s32[] constant(5))\nt = tuple(u, negate(x))",
        LOOP,
    ],
    ids=["exchanged", "repeated", "reversed", "another shape", "another type", "updated and read", "loop"],
)
def test_donation_changes_no_value(text, donate):
    expected = leaves_of([fw.compile(text)(*arrays())])
    results = leaves_of([fw.compile(text, donate=donate)(*arrays())])
    assert [(r.dtype, r.shape, r.tobytes()) for r in results] == [(e.dtype, e.shape, e.tobytes()) for e in expected]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(results) for b in results[:n])


def test_memory_that_cannot_be_given_away_is_left_alone():
    executable = fw.compile(BACKWARDS, donate=(0,))
    both = np.concatenate(arrays())
    frozen = both[:N].copy()
    frozen.flags.writeable = False
    owner = both[:N].copy()
    for x, y in [(frozen, both[N:]), (owner, owner), (both[:N], both[N - 1 : -1]), (both[::2], both[N:])]:
        before, expected = x.copy(), x + y[::-1]
        assert np.array_equal(executable(x, y), expected) and np.array_equal(x, before)
    assert np.shares_memory(executable(both[:N], both[N:]), both)


def test_all_the_leaves_of_a_tuple_are_donated():
    executable = fw.compile(
        "s = (f32[2], token[], s32[], f32[0]) parameter(0)\nw = get-tuple-element(s), index=0\n"
        "n = get-tuple-element(s), index=2\nROOT t = tuple(tuple(negate(w)), add(n, n))",
        donate=[0],
    )
    weights = np.float32([1, 2])
    (updated,), count = executable((weights, None, 3, weights[:0]))
    assert updated is weights and weights.tolist() == [-1, -2] and count == 6


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("donate", "cause"),
    [((2,), "names argument 2, but the program takes 2"), ((-1,), "counted from 0"), ("x", "not 'x'"), (True, "True")],
)
def test_mistakes(target, donate, cause):
    with pytest.raises(fw.Error, match=re.escape(cause)):
        fw.compile(BACKWARDS, target=target, donate=donate)
