"""Ops that JAX seldom or never writes, and those whose meaning differs from HLO's."""

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw

PARAMETERS = "%x: [2x3xf32], %v: [3xf32], %i: [2xi32]"
X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
V, AT = np.array([2, -1, 3], np.float32), np.array([2, 0], np.int32)
PRELUDE = """
%zero = stablehlo.constant dense<0.0> : [f32]
%none = stablehlo.constant dense<0> : [1xi64]
%one = stablehlo.constant dense<1> : [1xi64]
%three = stablehlo.constant dense<3> : [1xi64]
%z = stablehlo.complex %v, %v : [3xcomplex<f32>]
"""
ALONE = "replica_groups = dense<0> : [1x1xi64]"
SAME = ": ([3xf32]) -> [3xf32]"


def combiner(op, type_):
    t = f"[{type_}]"
    return f"{{ ^bb0(%a: {t}, %b: {t}): %c = stablehlo.{op} %a, %b : {t} stablehlo.return %c : {t} }}"


CASES = [
    (
        """%f = stablehlo.custom_call @"all-gather-start"(%v) {mhlo.frontend_attributes = {async_collective_config =
        "{\\22all_gather_dimension\\22: 0, \\22replica_groups\\22: [[0]]}"}} : ([3xf32]) -> [3xf32]
        %r = stablehlo.custom_call @"all-gather-done"(%f) : ([3xf32]) -> [3xf32]""",
        V,
    ),
    ("%r = stablehlo.dynamic_slice %zero, , sizes = [] : ([f32]) -> [f32]", 0),
    ("%r = stablehlo.broadcast %v, sizes = [2] : ([3xf32]) -> [2x3xf32]", [V, V]),
    ("%r = stablehlo.broadcast_in_dim %x, dims = [2, 0] : ([2x3xf32]) -> [3x1x2xf32]", X.T[:, None]),
    ("%r = stablehlo.dot %x, %v, precision = [HIGH, HIGH] : ([2x3xf32], [3xf32]) -> [2xf32]", X @ V),
    (
        '%r = stablehlo.einsum %x, %x, config = "ab,cb->bc" : ([2x3xf32], [2x3xf32]) -> [3x2xf32]',
        np.einsum("ab,cb->bc", X, X),
    ),
    ('%r = stablehlo.unary_einsum %x, config = "ab->b" : ([2x3xf32]) -> [3xf32]', X.sum(0)),
    ('%r = "stablehlo.transpose"(%x) {permutation = dense<[1, 0]> : [2xi64]} : ([2x3xf32]) -> [3x2xf32]', X.T),
    (
        '%r = "stablehlo.torch_index_select"(%x, %i) {dim = 1, batch_dims = 0} : ([2x3xf32], [2xi32]) -> [2x2xf32]',
        X[:, AT],
    ),
    ('%r = "stablehlo.torch_index_select"(%x, %i) {dim = 1, batch_dims = 1} : ([2x3xf32], [2xi32]) -> [2xf32]', [3, 4]),
    ("%r = stablehlo.dynamic_iota %three, dim = 0 : ([1xi64]) -> [3xf32]", [0, 1, 2]),
    ("%r = stablehlo.dynamic_broadcast_in_dim %zero, %three, dims = [] : ([f32], [1xi64]) -> [3xf32]", [0, 0, 0]),
    (
        "%r = stablehlo.real_dynamic_slice %v, %one, %three, %one : ([3xf32], [1xi64], [1xi64], [1xi64]) -> [2xf32]",
        V[1:],
    ),
    (
        """%r = stablehlo.dynamic_pad %v, %zero, %one, %none, %one
        : ([3xf32], [f32], [1xi64], [1xi64], [1xi64]) -> [6xf32]""",
        [0, 2, 0, -1, 0, 3],
    ),
    (
        """%r = "stablehlo.dynamic_gather"(%v, %i, %one) {dimension_numbers =
        #stablehlo.gather<collapsed_slice_dims = [0],
        start_index_map = [0], index_vector_dim = 1>} : ([3xf32], [2xi32], [1xi64]) -> [2xf32]""",
        V[AT],
    ),
    (
        """%p = stablehlo.constant dense<[[1, 0]]> : [1x2xi64]
        %y = stablehlo.reshape %v : ([3xf32]) -> [1x1x3xf32]
        %r = "stablehlo.dynamic_conv"(%y, %y, %p) {dimension_numbers = #stablehlo.conv<raw input_batch_dimension = 0,
        input_feature_dimension = 1, input_spatial_dimensions = [2], kernel_input_feature_dimension = 0,
        kernel_output_feature_dimension = 1, kernel_spatial_dimensions = [2], output_batch_dimension = 0,
        output_feature_dimension = 1, output_spatial_dimensions = [2]>, feature_group_count = 1, batch_group_count = 1}
        : ([1x1x3xf32], [1x1x3xf32], [1x2xi64]) -> [1x1x2xf32]""",
        [[[-5, 14]]],
    ),
    (
        """%w = stablehlo.constant dense<[(2.0, 3.0), (-1.0, -2.0), (4.0, 0.0)]> : [3xcomplex<f32>]
        %r = stablehlo.compare LT, %z, %w : ([3xcomplex<f32>], [3xcomplex<f32>]) -> [3xi1]""",
        [True, False, True],
    ),
    (
        """%w = stablehlo.constant dense<(0.0, 1.0)> : [complex<f32>] %r = stablehlo.convert %w
        : ([complex<f32>]) -> [i1]""",
        False,
    ),
    (
        f"""%b = stablehlo.constant dense<100> : [3xi8] %init = stablehlo.constant dense<0> : [i8]
        %r = "stablehlo.reduce"(%b, %init) ({combiner("add", "i32")}) {{dimensions = array<i64: 0>}}
        : ([3xi8], [i8]) -> [i32]""",
        300,
    ),
    (
        f"""%s = stablehlo.constant dense<[16777216.0, 1.0]> : [2xf32]
        %r = "stablehlo.select_and_scatter"(%v, %s, %zero) ({{ ^bb0(%a: [f32], %b: [f32]):
          %c = stablehlo.compare LE, %a, %b : ([f32], [f32]) -> [i1]
          stablehlo.return %c : [i1] }}, {combiner("add", "f64")})
        {{window_dimensions = array<i64: 2>}} : ([3xf32], [2xf32], [f32]) -> [3xf64]""",
        [0, 16777217, 0],
    ),
    (
        """%e = stablehlo.exponential %zero : [f32]
        %r = "stablehlo.map"(%v) ({ ^bb0(%a: [f32]): %c = stablehlo.add %a, %e : [f32] stablehlo.return %c : [f32] })
        {dimensions = array<i64: 0>} : ([3xf32]) -> [3xf32]""",
        V + 1,
    ),
    (
        """%r = "stablehlo.sort"(%x) ({ ^bb0(%a: [f32], %b: [f32]):
        %c = stablehlo.compare GT, %a, %b : ([f32], [f32]) -> [i1] stablehlo.return %c : [i1] })
        : ([2x3xf32]) -> [2x3xf32]""",
        X[:, ::-1],
    ),
    (
        """%y, %r, %variance = "stablehlo.batch_norm_training"(%x, %v, %v) {epsilon = 1.0e-03 : f32, feature_index = 1}
        : ([2x3xf32], [3xf32], [3xf32]) -> ([2x3xf32], [3xf32], [3xf32]) %unused = stablehlo.abs %r : [3xf32]""",
        X.mean(0),
    ),
    (f'%r = "stablehlo.all_reduce"(%v) ({combiner("add", "f64")}) {{{ALONE}}} : ([3xf32]) -> [3xf64]', V),
    (f'%r = "stablehlo.reduce_scatter"(%v) ({combiner("add", "f32")}) {{{ALONE}, scatter_dimension = 0}} {SAME}', V),
    (f'%r = "stablehlo.all_gather"(%v) <{{{ALONE}, all_gather_dim = 0, use_global_device_ids}}> {SAME}', V),
    (
        f"""%r = "stablehlo.all_to_all"(%v) {{{ALONE}, split_dimension = 0, concat_dimension = 0, split_count
        = 1}} {SAME}""",
        V,
    ),
    (f'%r = "stablehlo.collective_broadcast"(%v) {{{ALONE}}} {SAME}', V),
    (f'%r = "stablehlo.cross-replica-sum"(%v) {{{ALONE}}} {SAME}', V),
    (f'%r = "stablehlo.collective_permute"(%v) {{source_target_pairs = dense<> : [0x2xi64]}} {SAME}', [0, 0, 0]),
    ("%r = stablehlo.bitcast_convert %i : ([2xi32]) -> [2x32xi1]", np.eye(2, 32, 1) * [[1], [0]]),
    (
        """%b = stablehlo.bitcast_convert %v : ([3xf32]) -> [3x32xi1]
        %r = stablehlo.bitcast_convert %b : ([3x32xi1]) -> [3xf32]""",
        V,
    ),
    ("%r = stablehlo.partition_id : [ui32]", 0),
    (
        """%f = "stablehlo.async_start"(%v) ({ ^bb0(%a: [3xf32]): %c = stablehlo.abs %a : [3xf32]
        stablehlo.return %c : [3xf32] }) : ([3xf32]) -> !stablehlo.future<[3xf32]>
        stablehlo.custom_call @control_dep(%f, %v) {has_side_effect = true, result_layouts = [],
        operand_layouts = [dense<> : tensor<0xindex>, dense<0> : tensor<1xindex>]}
        : (!stablehlo.future<[3xf32]>, [3xf32]) -> ()
        %r = "stablehlo.async_done"(%f) : (!stablehlo.future<[3xf32]>) -> [3xf32]""",
        abs(V),
    ),
    (
        f"""%r = sdy.manual_computation(%v) in_shardings=[<@mesh, [{{"a"}}]>] out_shardings=[<@mesh, [{{}}]>]
        manual_axes={{"a"}} (%a: [3xf32]) {{ %c = stablehlo.negate %a : [3xf32] sdy.return %c : [3xf32] }} {SAME}""",
        -V,
    ),
    (
        """%r, %at = stablehlo.custom_call @mhlo.topk(%v) {mhlo.attributes = {k = 2 : i64, largest = false}}
        : ([3xf32]) -> ([2xf32], [2xi32]) %unused = stablehlo.abs %r : [2xf32]""",
        [-1, 2],
    ),
    ("%r = chlo.broadcast_subtract %x, %v : ([2x3xf32], [3xf32]) -> [2x3xf32]", X - V),
    (
        """%f = stablehlo.convert %i : ([2xi32]) -> [2xf32]
        %r = chlo.broadcast_compare %x, %f {broadcast_dimensions = array<i64: 0>,
        comparison_direction = #chlo<comparison_direction GT>} : ([2x3xf32], [2xf32]) -> [2x3xi1]""",
        np.greater(X, AT[:, None]),
    ),
    (f'%r = "chlo.constant_like"(%v) <{{value = 1.5 : f32}}> {SAME}', [1.5] * 3),
    ("%r = chlo.conj %z : [3xcomplex<f32>] -> [3xcomplex<f32>]", V - V * 1j),
    ("%r = chlo.square %z : [3xcomplex<f32>] -> [3xcomplex<f32>]", V * V * 2j),
    (
        "%f = stablehlo.constant dense<[0xFC00, 0x7C00, 0x7E00]> : [3xf16] %r = chlo.is_neg_inf %f : [3xf16] -> [3xi1]",
        [1, 0, 0],
    ),
    ("%f = stablehlo.constant dense<6.0> : [f4E2M1FN] %r = chlo.is_inf %f : [f4E2M1FN] -> [i1]", False),
]


@pytest.mark.parametrize(("body", "expected"), CASES, ids=range(len(CASES)))
def test_op(evaluate, body, expected):
    np.testing.assert_array_equal(evaluate(PRELUDE + body, PARAMETERS, X, V, AT), expected)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("%r = stablehlo.dynamic_iota %one, dim = 0 : ([1xi64]) -> [3xf32]", r"is given the shape \[1\]"),
        (
            "%r = stablehlo.real_dynamic_slice %x, %i, %i, %i : ([2x3xf32], [2xi32], [2xi32], [2xi32]) -> [1x1xf32]",
            "takes its start_indices from values",
        ),
        (
            f'%r = "stablehlo.collective_broadcast"(%v) {{replica_groups = dense<[[1, 1]]> : [1x2xi64]}} {SAME}',
            "different devices",
        ),
        (
            f"""%e = stablehlo.reduce(%v init: %zero) applies stablehlo.add across dimensions = [0]
            : ([3xf32], [f32]) -> [f32]
            %r = "stablehlo.map"(%v) ({{ ^bb0(%a: [f32]): stablehlo.return %e : [f32] }})
            {{dimensions = array<i64: 0>}} {SAME}""",
            "uses '%e' from outside it",
        ),
        (
            f"""%r = "stablehlo.reduce"(%v, %zero) ({combiner("add", "f16")}) {{dimensions = array<i64: 0>}}
            : ([3xf32], [f32]) -> [f16]""",
            r"passes f32\[\] to parameter 0",
        ),
    ],
)
def test_refusal(function, body, cause):
    with pytest.raises(fw.Error, match=cause):
        fw.parse(function(PRELUDE + body, PARAMETERS))


def test_feeds_carry_tuples(function):
    body = """%start = stablehlo.after_all : !stablehlo.token
    %r, %n, %read = "stablehlo.infeed"(%start) : (!stablehlo.token) -> ([3xf32], [2xi32], !stablehlo.token)
    %sent = "stablehlo.outfeed"(%n, %read) : ([2xi32], !stablehlo.token) -> !stablehlo.token
    %unused = stablehlo.abs %r : [3xf32]"""
    client = fw.Client(target="interpreter")
    client.transfer_to_infeed((V, AT))
    assert client.compile(function(body))().tolist() == V.tolist()
    assert [leaf.tolist() for leaf in client.transfer_from_outfeed(timeout=5)] == [AT.tolist()]


def test_rng_stays_in_its_range(evaluate):
    body = """%low = stablehlo.constant dense<3> : [i32] %high = stablehlo.constant dense<5> : [i32]
    %size = stablehlo.constant dense<64> : [1xi64]
    %r = stablehlo.rng %low, %high, %size, distribution = UNIFORM : ([i32], [i32], [1xi64]) -> [64xi32]"""
    assert set(evaluate(body).tolist()) == {3, 4}


@pytest.mark.parametrize(
    ("name", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16), ("f8E5M2", ml_dtypes.float8_e5m2)]
)
def test_next_after(evaluate, name, dtype):
    info = ml_dtypes.finfo(dtype)
    edges = np.array([0, info.smallest_subnormal, 1, info.max, np.inf, np.nan], dtype)
    x, y = (each.ravel() for each in np.meshgrid(*[np.concatenate([edges, -edges])] * 2))
    t = f"[{x.size}x{name}]"
    got = evaluate(f"%r = chlo.next_after %x, %y : {t}, {t} -> {t}", f"%x: {t}, %y: {t}", x, y)
    with np.errstate(all="ignore"):
        assert list(map(repr, got.tolist())) == list(map(repr, np.nextafter(x, y).tolist()))
