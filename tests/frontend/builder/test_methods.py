import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontend.builder.methods import method_name
from fusewright.ir.graph.ops import OPS
from fusewright.ir.graph.verifier import verify
from fusewright.runtime.arguments import leaves_of

X = np.float32([[3, -1, 2], [0, 5, -4]])


def run(write, *args, target="interpreter"):
    """Through text, so that the parser too judges what was built."""
    b = fw.Builder()
    module = b.build(write(b, *(b.parameter(b.constant(arg).shape) for arg in args)))
    verify(module)
    assert str(fw.parse(str(module))) == str(module)
    return fw.compile(module, target=target)(*args)


def test_each_opcode_has_a_method():
    names = {method_name(opcode) for opcode in OPS}
    assert {"and_", "while_", "get_tuple_element", "map"} <= names
    assert names | {"build"} == {name for name in dir(fw.Builder) if not name.startswith("_")}
    assert list(inspect.signature(fw.Builder().broadcast).parameters) == ["x", "shape", "dimensions"]


def test_the_stub_is_current():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "generate_builder_stub.py"))
    compile(script["stub"](), "stub", "exec")
    assert script["STUB"].read_text() == script["stub"](), "run scripts/generate_builder_stub.py"


def argmax(b, x):
    def larger(value, index, other, other_index):
        return b.maximum(value, other), b.select(value > other, index, other_index)

    return b.reduce([x, b.iota("s32[2,3]", 1)], [-np.inf, 0], dimensions=1, to_apply=larger)[1]


ROWS = {"index_vector_dim": 1}
CASES = {
    "numbers": (lambda b, x: b.clamp(-1, b.subtract(2, x), 3), np.clip(2 - X, -1, 3)),
    "select": (lambda b, x: b.select(b.compare(x, 0, "gt"), 7, x), np.where(X > 0, 7, X)),
    "convert": (lambda b, x: b.convert(x, "s8"), X.astype(np.int8)),
    "reshape": (lambda b, x: b.reshape(b.transpose(x, [1, 0]), [6]), X.T.ravel()),
    "broadcast": (lambda b, x: b.broadcast(x, fw.parse_shape("f32[2,2,3]"), np.arange(1, 3)), np.stack([X, X])),
    "slice": (lambda b, x: b.slice(x, "{[0:1], [0:3:2]}"), X[:1, ::2]),
    "pad": (lambda b, x: b.pad(x, 9, [(0, 1), (1, 0)]), np.pad(X, [(0, 1), (1, 0)], constant_values=9)),
    "starts": (lambda b, x: b.dynamic_slice(x, np.uint8(1), 1, dynamic_slice_sizes=(1, 2)), X[1:, 1:]),
    "dot": (lambda b, x: b.dot(x, x, lhs_contracting_dims=0, rhs_contracting_dims=0), X.T @ X),
    "argmax": (argmax, X.argmax(1).astype(np.int32)),
    "window": (lambda b, x: b.reduce_window(x, 0, window=[1, 2], to_apply=b.add), X[:, 1:] + X[:, :-1]),
    "sort": (lambda b, x: b.sort(x, -x, dimensions=1, to_apply=lambda p, q, *_: p < q)[1], -np.sort(X)),
    "map": (lambda b, x: b.map(x, x, to_apply=lambda p, q: p * q + 1), X * X + 1),
    "scan": (
        lambda b, x: b.scan(x, np.zeros(2, np.float32), dimensions=1, num_carries=1, to_apply=lambda p, q: [p + q] * 2)[
            0
        ],
        X.cumsum(1),
    ),
    "gather": (
        lambda b, x: b.gather(
            x, np.int32([1, 1]), offset_dims=1, collapsed_slice_dims=0, start_index_map=0, slice_sizes=(1, 3), **ROWS
        ),
        X[[1, 1]],
    ),
    "scatter": (
        lambda b, x: b.scatter(
            *(x, np.int32([1, 0]), x),
            **{"update_window_dims": 1, "inserted_window_dims": 0, "scatter_dims_to_operand_dims": 0, **ROWS},
            to_apply=b.multiply,
        ),
        X * X[::-1],
    ),
    "select and scatter": (
        lambda b, x: b.select_and_scatter(x, X[:, :1], 0, [1, 3], select=lambda p, q: p >= q, scatter=b.add),
        np.float32([[3, 0, 0], [0, 0, 0]]),
    ),
    "convolution": (
        lambda b, x: b.convolution(b.reshape(x, (2, 1, 3)), np.float32([[[1, -1]]]), [2], "bf0_oi0->bf0"),
        -np.diff(X)[:, None],
    ),
    "lists": (lambda b, x: b.constant([[1, 2.5]]), np.float32([[1, 2.5]])),
    "filled": (lambda b, x: b.constant(7, "u8[2]"), np.uint8([7, 7])),
    "tuple constant": (lambda b, x: b.constant((True, ([1], 2)), "(pred[], (f64[1], s8[]))")[1][-1], np.int8(2)),
    "layout": (lambda b, x: b.bitcast(b.copy(x, shape="f32[2,3]{0,1}"), [6]), X.ravel("F")),
    "module": (lambda b, x: b.call(x, to_apply=fw.parse("n = negate(f32[2,3] x)")), -X),
}


@pytest.mark.parametrize("case", CASES)
def test_values(case):
    write, expected = CASES[case]
    np.testing.assert_array_equal(run(write, X), expected, strict=True)


INTEGERS = np.int32([[7, -7, 6], [-1, 0, 9]]), np.int32([[2], [-3]])
FLOATS = X + np.float32(0.5), np.float32([2, -0.75, 4])
EITHER = ["x + y", "1 - x * y", "x // y", "x % y", "7 % y", "-abs(x) ** 2", "x.T", "+x"]
EITHER += [f"(x {sign} y, 2 {sign} y)" for sign in ("<", "<=", ">", ">=", "==", "!=")]


@pytest.mark.parametrize(
    ("text", "args"),
    [(text, INTEGERS) for text in [*EITHER, "~x & y | 3 ^ x", "x >> 1 << 3", "(x > 0) & True"]]
    + [(text, FLOATS) for text in [*EITHER, "x / y", "2 / x", "X * y", "y - X"]]
    + [("x >> y", (np.uint8([200]), np.uint8(1)))],
    ids=lambda value: value if isinstance(value, str) else value[0].dtype.name,
)
def test_operators_mean_what_numpys_do(text, args):
    def evaluate(x, y):
        return eval(text, {"x": x, "y": y, "X": X})

    for got, expected in zip(leaves_of([run(lambda b, *xy: evaluate(*xy), *args)]), leaves_of([evaluate(*args)])):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    "dims",
    [([3], [3]), ([2, 3], [3]), ([3], [4, 3, 2]), ([4, 2, 3], [3, 5]), ([2, 3], [4, 3, 5]), ([4, 1, 2, 3], [5, 3, 2])],
)
def test_matrix_products(dims):
    x, y = (np.random.default_rng(0).integers(-5, 5, each, np.int32) for each in dims)
    np.testing.assert_array_equal(run(lambda b, x, y: x @ y, x, y), x @ y, strict=True)


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_nested_functions_use_values_from_around_them(target):
    def write(b, x, count):
        doubled = x * 2

        def outer(state):
            i, total = state

            def inner(value):
                return b.conditional(i, (), value, branch_computations=[lambda _: value + doubled, lambda v: v + x])

            return i + 1, b.call(total, to_apply=inner)

        chosen = b.conditional(count > 5, x, (), branch_computations=[lambda v: v, lambda _: 1])
        return b.while_((0, x), lambda state: state[0] < count, outer)[1] + chosen

    np.testing.assert_array_equal(run(write, X, np.int32(3), target=target), 5 * X + 1)


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_feeds_happen_in_the_order_written_whether_used_or_not(target):
    b = fw.Builder()
    b.infeed("s32[]")
    first, second = b.infeed("s32[]"), b.infeed("s32[]")
    b.outfeed(second)

    def trip(i):
        b.conditional(i == 1, i, (), branch_computations=[lambda v: b.outfeed(v + first), lambda _: b.outfeed(-1)])
        b.infeed("s32[]")
        return i + 1

    b.while_(0, lambda i: i < 2, trip)
    b.call(to_apply=lambda: b.call(to_apply=lambda: b.outfeed(b.infeed("s32[]"))))
    b.outfeed(first)
    for module in (b.build(()), str(b.build(()))):
        with fw.Client(target) as client:
            for n in range(10, 17):
                client.transfer_to_infeed(np.int32(n))
            assert client.compile(module)() == ()
            assert [client.transfer_from_outfeed(timeout=0) for _ in range(5)] == [12, -1, 12, 15, 11]
            assert client.peek_infeed() == 16


def test_a_module_is_not_changed_by_what_happens_later():
    b, array = fw.Builder(), np.int32([1, 2])
    x = b.constant(array)
    module = b.build()
    array[:] = 0
    assert fw.compile(b.build(x + 1, x), target="interpreter")()[0].tolist() == [2, 3]
    assert fw.compile(module, target="interpreter")().tolist() == [1, 2]


def endless(b, x):
    return b.call(x, to_apply=lambda v: endless(b, v))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda b, x: b.add(x, X[0]), "add needs operands of one shape, but got f32[2,3] and f32[3]"),
        (lambda b, x: x + X.T, "but got f32[2,3] and f32[3,2]"),
        (lambda b, x: x * X.astype(float), "never converts"),
        (lambda b, x: x @ x, "3 != 2"),
        (lambda b, x: x @ 2, "@ cannot multiply f32[2,3] by f32[]"),
        (lambda b, x: x + "1", "add's operand must be an array"),
        (lambda b, x: b.add(x), "add takes 2 operands, but has 1"),
        (lambda b, x: b.tanh(x, x), "tanh takes 1 operand, but has 2"),
        (lambda b, x: b.convert(x, "s32") + 0.5, "s32, which cannot hold 0.5"),
        (lambda b, x: b.convert(x, "s32") / 2, "use //"),
        (lambda b, x: b.reshape(x), "needs the shape of its result"),
        (lambda b, x: b.reshape(x, [-1]), "reshape cannot have the shape"),
        (lambda b, x: b.parameter("f33[2]"), "parameter cannot have the shape 'f33[2]'"),
        (lambda b, x: b.infeed(4), "infeed needs a Shape or its text"),
        (lambda b, x: b.transpose(x, dimension=(1, 0)), "did you mean 'dimensions'"),
        (lambda b, x: b.transpose(x, (1, 0), dimensions=(1, 0)), "got 'dimensions' twice"),
        (lambda b, x: b.transpose(x, (1.0, 0)), "dimensions to be whole numbers"),
        (lambda b, x: b.compare(x, x, "<"), "direction='<'"),
        (lambda b, x: b.topk(x, 1, largest=None), "largest=None"),
        (lambda b, x: b.slice(x, [1, 2]), "(start, limit)"),
        (lambda b, x: b.constant([[1], [2, 3]]), "one length at each depth"),
        (lambda b, x: b.constant(X, "f32[6]"), "declared as f32[6], but its value is f32[2,3]"),
        (lambda b, x: b.reduce(x, 0, dimensions=0), "needs the attribute 'to_apply'"),
        (lambda b, x: b.reduce(x, 0, to_apply="add"), "reduce needs a function"),
        (lambda b, x: b.reduce(x, 0, to_apply=lambda p: p), "reduce calls 'lambda' with (f32[], f32[])"),
        (lambda b, x: b.reduce(x, 0, to_apply=lambda p, q: x), "uses 'x' from outside it"),
        (lambda b, x: b.while_(0, lambda i: i < 3, lambda i: x), "to return s32[], but it returns f32[2,3]"),
        (lambda b, x: b.while_(0, lambda i: i, lambda i: i), "to return pred[]"),
        (lambda b, x: b.conditional(True, x, branch_computations=[abs, abs]), "each of its 2 branches"),
        (lambda b, x: b.call(to_apply=lambda: b.parameter("f32[]")), "parameter cannot be called inside"),
        (lambda b, x: x if x > 0 else -x, "neither true nor false"),
        (lambda b, x: x[0], "only a tuple can be indexed"),
        (lambda b, x: b.tuple(x)[1], "out of range"),
        (lambda b, x: x + fw.Builder("other").constant(1.0), "belongs to another builder"),
        (endless, "deeper than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_raised_at_its_call_and_leaves_no_trace(write, cause):
    b = fw.Builder()
    x = b.parameter("f32[2,3]", "x")
    before = str(b.build(x))
    with pytest.raises(fw.Error, match=re.escape(cause)):
        write(b, x)
    assert str(b.build(x)) == before


def test_a_value_cannot_escape_from_its_function():
    b, inside = fw.Builder(), []
    x = b.parameter("f32[]")
    b.call(x, to_apply=lambda v: inside.append(-v))
    with pytest.raises(fw.Error, match="was made inside the function 'lambda'"):
        inside[0] + x
