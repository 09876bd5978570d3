import re
import sys

import numpy as np
import pytest
from ops.cases import agreed, text_of
from programs import counted_loop

import fusewright as fw

CHOLESKY = '(f32[3,3], s32[]) custom-call(a), custom_call_target="lapack_spotrf_ffi", backend_config={uplo = 76 : ui8}'
A = np.array([[4, 2, 0], [2, 10, 3], [0, 3, 5]], np.float32)


def test_lapack_in_a_loop_makes_no_trip_to_python():
    def python_calls(trips):
        a, call = np.diag(np.float32([1, 2**32, 1, 1, 1, 1, 1])), CHOLESKY.replace("3,3", "7,7")
        body = f"a = f32[7,7] get-tuple-element(s), index=1\nc = {call}\nl = get-tuple-element(c), index=0"
        loop = counted_loop("f32[7,7]", trips, f"{body}\nr = tuple(next, l)")
        executable = fw.compile(text_of("while(tuple(s32[] constant(0), a)), condition=test, body=body", loop, a=a))
        events = []
        executable(a)
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            _, roots = executable(a)
        finally:
            sys.setprofile(None)
        assert roots[1, 1] == pytest.approx(2 ** (32 / 2**trips))
        return len(events)

    assert python_calls(40) == python_calls(20)


def test_emitted_and_cached_programs_give_the_same_factor():
    text = text_of(CHOLESKY, a=A)
    for source in (text, text, text, fw.compile(text).emit("hlo")):
        factor, info = fw.compile(source)(A)
        np.testing.assert_array_equal(np.tril(factor), [[2, 0, 0], [1, 3, 0], [0, 1, 2]])
        assert info == 0


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("spotrf", "dpotrf", "needs operand 0 to be f64[3,3], but got f32[3,3]"),
        ("(a)", "(a, a)", "takes 1 operand, but has 2"),
        ("(a)", "()", "needs operand 0 to be an array of matrices"),
        ("(a)", "(tuple(a))", "takes and gives only arrays"),
        ("f32[3,3]", "f32[3,2]", "gives (f32[3,3], s32[]), but is declared as (f32[3,2], s32[])"),
        (", s32[]", "", "gives 2 results"),
        ("76", "77", "to be 76 ('L') or 85 ('U'), but it is 77"),
        ("76", "999", "but it is 999"),
        ("uplo", "side", "'uplo' in its backend_config"),
        (": ui8", ": ,", "cannot be read"),
        ("lapack_spotrf_ffi", "fusewright.lapack.sgetrf", "gives (f32[3,3], s32[3], s32[])"),
    ],
)
def test_a_call_that_does_not_suit_its_routine_is_refused(target, old, new, cause):
    with pytest.raises(fw.Error, match=re.escape(cause)) as caught:
        fw.compile(text_of(CHOLESKY.replace(old, new), a=A), target=target)
    assert caught.value.place.line == 4


@pytest.mark.parametrize("indices", ["s32[6,2] iota(), iota_dimension=0", "s32[6,2] constant({ROWS})"])
@pytest.mark.parametrize(("direction", "best"), [("GT", [[1, 5], [4, 0]]), ("LT", [[5, 1], [3, 2]])])
def test_approximate_top_k_is_exact(indices, direction, best):
    x = np.array([[3, 8], [9, 1], [4, 2], [2, 5], [9, 2], [0, 9]], np.float32)
    parameters = "a = f32[] parameter(0) b = f32[] parameter(1) i = s32[] parameter(2) j = s32[] parameter(3)"
    operation = f"""{indices.replace("ROWS", ", ".join(f"{{{n}, {n}}}" for n in range(6)))}
      top = (f32[2,2], s32[2,2]) custom-call(x, r, f32[] constant(0), s32[] constant(-1)),
        custom_call_target="ApproxTopK", called_computations={{f}},
        backend_config={{recall_target = 0.95 : f32, reduction_dim = 0 : i64, top_k = 2 : i64}}"""
    values, found = agreed(operation, f"f {{ {parameters} r = compare(a, b), direction={direction} }}", x=x)
    np.testing.assert_equal([values, found], [np.take_along_axis(x, np.array(best), 0), best])


def test_what_xla_leaves_of_top_k_and_of_an_empty_array():
    x = np.array([[1, 5, 3]], np.float32)
    top = agreed('(f32[1,2], s32[1,2]) custom-call(x), custom_call_target="TopK"', x=x)
    np.testing.assert_equal(top, [[[5, 3]], [[1, 2]]])
    np.testing.assert_equal(agreed('s32[2] custom-call(), custom_call_target="AllocateBuffer"'), [[0, 0]])


def test_a_hessenberg_form_with_nothing_to_reduce(capfd):
    call = 'custom-call(a), custom_call_target="lapack_sgehrd_ffi", backend_config={low = 2, high = 2}'
    np.testing.assert_equal(agreed(f"(f32[3,3], f32[2], s32[]) {call}", a=A), [A, [0, 0], 0])
    assert capfd.readouterr() == ("", "")
