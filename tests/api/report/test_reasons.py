"""Each copy and each refused fusion has the right reason, and following the advice removes it."""

import pytest
from programs import checked, counted_loop, program

import fusewright as fw
from fusewright.passes.memory.copies import REASONS

ZERO = "f32[] constant(0)"
SQUARE = "x = f32[512,512] parameter(0) t = tanh(x)"
ROW_SUMS = f"s = reduce(t, {ZERO}), dimensions={{1}}, to_apply=add_f32"
UPDATE = "x = f32[99] parameter(0) u = f32[3] parameter(1) i = s32[] parameter(2)"


def refusals(body):
    return fw.compile(program(body)).explain().refusals


@pytest.mark.parametrize(
    ("kind", "refused", "mended"),
    [
        ("across", f"{SQUARE} v = transpose(t), dimensions={{1,0}} r = add(t, v)", f"{SQUARE} r = add(t, sine(t))"),
        (
            "total",
            f"{SQUARE} s = reduce(t, {ZERO}), dimensions={{0,1}}, to_apply=add_f32"
            " b = f32[512,512] broadcast(s), dimensions={} r = divide(t, b)",
            f"{SQUARE} {ROW_SUMS} b = f32[512,512] broadcast(s), dimensions={{0}} r = divide(t, b)",
        ),
        (
            "rows",
            f"x = f32[3,100003] parameter(0) t = tanh(x) {ROW_SUMS} r = tuple(t, s)",
            f"x = f32[16,20000] parameter(0) t = tanh(x) {ROW_SUMS} r = tuple(t, s)",
        ),
        (
            "contraction",
            "x = f32[256,256] parameter(0) t = dot(x, x),"
            f" lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} {ROW_SUMS}",
            "x = f32[8,96,96] parameter(0) t = dot(x, x), lhs_batch_dims={0}, rhs_batch_dims={0},"
            f" lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}} {ROW_SUMS}",
        ),
        (
            "update",
            f"{UPDATE} t = tanh(x) r = dynamic-update-slice(t, u, i)",
            f"{UPDATE} t = f32[96] slice(tanh(x)), slice={{[3:99]}} r = concatenate(u, t), dimensions={{0}}",
        ),
    ],
)
def test_a_refusal_and_its_remedy(kind, refused, mended):
    assert kind in [refusal.reason.kind for refusal in refusals(refused)]
    assert refusals(mended) == ()


def test_a_refusal_names_both_ops_and_what_passes_between_them():
    (refusal,) = refusals(f"{SQUARE} v = transpose(t), dimensions={{1,0}} r = add(t, v)")
    assert (refusal.writer.op, refusal.writer.step, refusal.reader.op, refusal.reader.step) == ("t", 0, "r", 1)
    assert (refusal.values, refusal.bytes) == (("t",), 512 * 512 * 4)


def test_every_pair_of_kernels_that_pass_a_value_has_a_reason():
    text = program(f"""
        {SQUARE}
        across = transpose(t), dimensions={{1,0}}
        u = sine(add(t, across))
        again = transpose(u), dimensions={{1,0}}
        r = add(add(u, again), t)
    """)
    report = fw.compile(text).explain()
    found = {
        (each.writer.step, each.reader.step): (each.reason.kind, each.other and each.other.op)
        for each in report.refusals
    }
    assert found == {(0, 1): ("across", None), (1, 2): ("across", None), (0, 2): ("order", "u")}
    assert set(found) == {(writer, step.number) for step in report.steps for writer in step.inputs}


def copies(text, **options):
    return [step.reason.kind for step in fw.compile(text, **options).explain().copies]


def test_an_updated_argument_is_copied_unless_it_is_donated():
    text = program(f"{UPDATE} r = dynamic-update-slice(x, u, i)")
    assert (copies(text), copies(text, donate=0)) == (["argument"], [])


def test_a_large_copy_is_still_a_copy_when_threads_share_it():
    text = program("x = f32[1000000] parameter(0) r = tuple(x)")
    report = fw.compile(text, threads=2).explain()
    (copy,) = report.copies
    assert (copy.reason.kind, copy.bytes_moved, copy.tasks > 1, report.kernels) == ("returned", 8_000_000, True, ())


def test_a_value_that_outlives_its_update_is_copied():
    update = f"{UPDATE} t = tanh(x) new = dynamic-update-slice(t, u, i)"
    assert (copies(program(f"{update} r = tuple(new, t)")), copies(program(update))) == (["needed"], [])


def loop_copies(results, size=1500):
    """The host call keeps the loop from becoming one kernel."""
    fw.register_custom_call("step_of_loop", lambda x: x)
    vector = f"f32[{size}]"
    body = f"""
        a = get-tuple-element(s), index=1
        b = get-tuple-element(s), index=2
        counter = s32[] custom-call(next), custom_call_target="step_of_loop"
        backwards = reverse(a), dimensions={{0}}
        r = tuple(counter, {results})
    """
    entry = f"""
        x = {vector} parameter(0)
        y = {vector} parameter(1)
        end = while(tuple(s32[] constant(0), x, y)), condition=test, body=body
        a = get-tuple-element(end), index=1
        b = get-tuple-element(end), index=2
        r = tuple(a, b)
    """
    report = checked(program(entry, counted_loop(f"{vector}, {vector}", 11, body))).explain()
    large = [step for step in report.copies if step.bytes_written == 4 * size]
    return [{step.reason.kind for step in large if step.scope == scope} for scope in (None, 0)]


@pytest.mark.parametrize(
    ("results", "inside"),
    [("negate(a), negate(b)", set()), ("backwards, negate(b)", {"occupied"}), ("b, a", {"shifted"})],
)
def test_copies_of_a_loops_state(results, inside):
    assert loop_copies(results) == [{"argument"}, inside]


def test_a_large_state_is_swapped_and_copied_only_at_the_end():
    assert loop_copies("backwards, negate(b)", size=5000) == [{"argument", "swapped"}, set()]


def test_the_text_gives_the_cause_and_the_advice():
    text = " ".join(str(fw.compile(program(f"{UPDATE} r = dynamic-update-slice(x, u, i)")).explain()).split())
    cause, advice = REASONS["argument"]
    assert f"Because {cause}: #0 copy of x, for r: 396 bytes Hint: {advice}" in text
