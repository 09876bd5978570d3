"""Ops, bytes, FLOPs and the memory plan, against figures worked out from the shapes."""

import itertools
import json
from pathlib import Path

import pytest
from programs import counted_loop, program

import fusewright as fw

EXAMPLES = Path(__file__).parents[3] / "examples"
DENSE = program("""
    x = f32[200,96] parameter(0)
    w = f32[96,300] parameter(1)
    product = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    squared = multiply(product, product)
    r = tanh(squared)
""")


def explain(text, **options):
    return fw.compile(text, **options).explain()


def test_a_kernel_lists_all_its_ops_and_where_each_value_lives():
    (kernel,) = explain(DENSE).kernels
    assert [(op.name, op.opcode, op.shape, op.placement) for op in kernel.ops] == [
        ("product", "dot", "f32[200,300]", "local"),
        ("squared", "multiply", "f32[200,300]", "inline"),
        ("r", "tanh", "f32[200,300]", "stored"),
    ]
    assert (kernel.flops, kernel.transcendentals) == (2 * 200 * 96 * 300 + 200 * 300, 200 * 300)
    assert (kernel.bytes_read, kernel.bytes_written) == (4 * (200 * 96 + 96 * 300), 4 * 200 * 300)


def test_a_gpu_shows_its_library_calls():
    report = explain(DENSE, target="cuda-sim")
    gemm, kernel = report.steps
    assert (gemm.kind, gemm.flops, gemm.bytes_written) == ("library", 2 * 200 * 96 * 300, 4 * 200 * 300)
    assert (kernel.kind, kernel.inputs, kernel.flops) == ("kernel", (0,), 200 * 300)
    assert kernel.threads > 1
    assert [refusal.reason.kind for refusal in report.refusals] == ["call"]
    assert "cuBLAS GEMM" in str(report)


def test_host_calls_and_lapack_are_steps_of_unknown_work():
    fw.register_custom_call("explained", lambda x: x)
    text = program("""
        x = f32[8,8] parameter(0)
        mine = f32[8,8] custom-call(x), custom_call_target="explained"
        r = (f32[8,8]{0,1}, s32[]) custom-call(mine), custom_call_target="lapack_spotrf_ffi",
            operand_layout_constraints={f32[8,8]{0,1}}, backend_config={uplo = 76 : ui8}
    """)
    calls = [step for step in explain(text).steps if step.kind not in ("kernel", "copy")]
    assert [(step.kind, step.is_exact, step.bytes_read) for step in calls] == [
        ("host", False, 256),
        ("library", False, 256),
    ]


@pytest.mark.parametrize(
    ("body", "read", "written"),
    [
        ("r = negate(x)", 64000, 64000),
        ("r = f32[10,64] slice(x), slice={[5:15], [0:64]}", 640, 640),
        ("r = f32[10,64] dynamic-slice(x, i, i), dynamic_slice_sizes={10,64}", 641, 640),
        ("r = dynamic-update-slice(x, ones, i, i)", 1, 128),
        (
            "w = f32[64,64] dynamic-slice(x, i, i), dynamic_slice_sizes={64,64}\n"
            "r = dot(w, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
            64 * 64 + 1,
            64 * 64,
        ),
    ],
)
def test_only_the_part_of_an_array_that_is_used_counts_as_moved(body, read, written):
    ones = "ones = f32[2,64] broadcast(f32[] constant(1)), dimensions={}"
    (kernel,) = explain(program(f"x = f32[1000,64] parameter(0) i = s32[] parameter(1) {ones} {body}")).kernels
    assert (kernel.bytes_read, kernel.bytes_written) == (4 * read, 4 * written)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_the_parts_of_a_kernel_divide_its_work(target):
    text = program("x = f32[4000000] parameter(0) r = reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add_f32")
    first, *_, last = parts = explain(text, target=target).kernels
    assert sum(part.flops for part in parts) == pytest.approx(4_000_000, rel=0.01)
    assert first.bytes_read == pytest.approx(16_000_000, rel=0.01)
    assert last.inputs == (last.number - 1,)


def squaring_loop(size, bound, **options):
    body = "x = get-tuple-element(s), index=1\nr = tuple(next, multiply(x, x))"
    entry = f"""
        x = f32[{size}] parameter(0)
        first = {bound}
        end = while(tuple(first, x)), condition=test, body=body
        r = get-tuple-element(end), index=1
    """
    return explain(program(entry, counted_loop(f"f32[{size}]", 25, body)), **options)


def test_a_loop_in_one_kernel_counts_all_its_trips_if_they_are_known():
    (known,), (unknown,) = (squaring_loop(8, first).kernels for first in ("s32[] constant(5)", "s32[] parameter(1)"))
    assert (known.flops, known.is_exact, unknown.flops, unknown.is_exact) == (20 * 8, True, 8, False)
    assert {"while", "compare", "add", "multiply"} <= {op.opcode for op in known.ops}


def test_a_larger_loop_is_a_scope_around_its_steps():
    report = squaring_loop(200_000, "s32[] constant(5)", without=["cut-batches"])
    (loop,) = report.scopes
    assert (loop.kind, loop.name, loop.trips) == ("loop", "end", 20)
    assert [step.scope for step in report.steps if step.flops == 200_000] == [loop.number]
    assert "loop of 20 trips" in str(report)


def test_what_follows_a_conditional_depends_on_all_its_cases():
    cases = "a { p = f32[9] parameter(0) r = sine(p) } b { p = f32[9] parameter(0) r = cosine(p) }"
    entry = """
        x = f32[9] parameter(0)
        c = pred[] parameter(1)
        either = f32[9] conditional(c, x, x), true_computation=a, false_computation=b
        r = negate(either)
    """
    assert [(step.scope, step.inputs) for step in explain(program(entry, cases)).steps] == [
        (0, ()),
        (1, ()),
        (None, (0, 1)),
    ]


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_temporaries_that_are_needed_together_lie_apart(target):
    report = explain(EXAMPLES / "mlp_train_step.hlo", target=target)
    temporaries = report.memory.temporaries
    assert len(temporaries) > 3
    assert max(each.offset + each.bytes for each in temporaries) + report.memory.scratch_bytes <= report.temporary_bytes
    for a, b in itertools.combinations(temporaries, 2):
        together = a.first_step <= b.last_step and b.first_step <= a.last_step
        assert not together or a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset
    assert all(each.first_step < each.last_step for each in temporaries)


def test_the_memory_plan_knows_what_is_donated():
    memory = explain(program("x = f32[100] parameter(0) y = s8[7] parameter(1) r = negate(x)"), donate=0).memory
    assert (memory.argument_bytes, memory.result_bytes, memory.donated_bytes) == (407, 400, 400)


def test_a_program_with_nothing_to_compute():
    report = explain(program("x = f32[0] parameter(0) r = negate(x)"))
    assert "0 kernels" in str(report)
    assert json.loads(report.to_json())["steps"] == []
