"""Reading and rewriting programs for several devices, which needs no MPI."""

import re

import numpy as np
import pytest
from programs import normal_form

import fusewright as fw
from fusewright.ir.graph.devices import on_ranks
from fusewright.ir.graph.ops.traits import EXCHANGES

USES = """add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = add(a, b) }
plus { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = add(a, b) }
most { a = f32[] parameter(0) b = f32[] parameter(1) ROOT r = maximum(a, b) }
asks { a = f32[] parameter(0) ROOT r = all-reduce(a), to_apply=add }
test { s = (f32[4], f32[4], pred[]) parameter(0) ROOT r = get-tuple-element(s), index=2 }
trip {
  s = (f32[4], f32[4], pred[]) parameter(0) x = get-tuple-element(s), index=0  more = get-tuple-element(s), index=2
  sum = all-reduce(x), to_apply=add  ROOT t = tuple(x, sum, not(more))
}
"""


def module(body, header="replica_count=4", size=4):
    return f"HloModule m, {header}\n{USES}ENTRY e {{\nx = f32[{size}] parameter(0)\n{body}\n}}"


def exchanges(text, ranks=4):
    """For each computation that has any, in order."""
    found = [
        [f"{op.opcode} {op.shape.size}" for op in computation.instructions if op.opcode in EXCHANGES]
        for computation in normal_form(on_ranks(fw.parse(text), ranks)).computations()
    ]
    return list(filter(None, found))


FIRST, LAST = "a = all-reduce(x), to_apply=add", "r = tuple(a, b)"
PERMUTE = "p = collective-permute(x), source_target_pairs={{0,1}}"


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("u = negate(a)  b = all-reduce(abs(x)), to_apply=plus", ["all-gather 32"]),
        ("b = all-reduce(negate(a)), to_apply=add", ["all-gather 16"] * 2),
        ("b = all-reduce(x), to_apply=most", ["all-gather 16"] * 2),
        ("b = all-reduce(x), replica_groups={{0,1},{2,3}}, to_apply=add", ["all-gather 16", "all-gather 8"]),
        (f"{PERMUTE}  b = all-reduce(x), to_apply=add", ["all-gather 16", "collective-permute 4", "all-gather 16"]),
        (
            "l = f32[100000,4] broadcast(x), dimensions={1}  b = all-reduce(l), to_apply=add",
            ["all-gather 16", "all-to-all 400000", "all-gather 400000"],
        ),
    ],
)
def test_only_small_independent_neighbours_travel_as_one(between, expected):
    assert exchanges(module(f"{FIRST}  {between}  {LAST}")) == [expected]


def test_no_collective_is_removed_shared_or_hoisted():
    assert exchanges(module(f"{PERMUTE} q{PERMUTE}  r = copy(x)")) == [["collective-permute 4"] * 2]
    loop = "w = while(tuple(x, x, pred[] constant(true))), condition=test, body=trip  r = copy(x)"
    normal = normal_form(on_ranks(fw.parse(module(loop)), 4))
    (kept,) = [op for op in normal.entry.instructions if op.opcode == "while"]
    assert "all-gather" in [op.opcode for op in kept.attrs["body"].instructions]
    assert exchanges(module(loop)) == [["all-gather 16"]]


def test_groups_of_one_send_nothing():
    assert exchanges(module("r = all-reduce(x), replica_groups={{0},{1},{2},{3}}, to_apply=add")) == []


def test_many_ranks_are_added_in_pairs_with_none_left_out():
    normal = normal_form(on_ranks(fw.parse(module(FIRST, "replica_count=37")), 37))
    (gather,) = [op for op in normal.entry.instructions if op.opcode == "all-gather"]
    text = str(normal).replace(", replica_count=37", "")
    local = re.sub(r"all-gather\(.*", "parameter(1)", text)
    rows = np.random.default_rng(0).integers(0, 99, gather.shape.dims).astype(np.float32)
    np.testing.assert_array_equal(fw.compile(local, target="interpreter")(rows[0], rows)[0], rows.sum(0))


@pytest.mark.parametrize(
    ("spelt", "groups"),
    [
        ("[2,4]<=[8]", "{{0,1,2,3},{4,5,6,7}}"),
        ("[4,2]<=[2,4]T(1,0)", "{{0,4},{1,5},{2,6},{3,7}}"),
        ("mesh['a'=2,'b'=4] {'a'}", "{{0,4},{1,5},{2,6},{3,7}}"),
        ("mesh['a'=2,'b'=1,'c'=4] {'c','b','a'}", "{{0,4,1,5,2,6,3,7}}"),
        ("mesh['a'=2,'b'=4] {'b':(1)2}", "{{0,2},{1,3},{4,6},{5,7}}"),
    ],
)
def test_compact_groups(spelt, groups):
    printed = str(fw.parse(module(f"r = all-reduce(x), replica_groups={spelt}, to_apply=add", "replica_count=8")))
    assert f"replica_groups={groups}" in printed and "replica_count=8" in printed
    assert str(fw.parse(printed)) == printed


def test_groups_along_a_mesh_in_stablehlo():
    text = """sdy.mesh @m = <["a"=2, "b"=2]>
    func.func @main(%x: tensor<4xf32>) -> tensor<8xf32> {
      %r = sdy.manual_computation(%x) in_shardings=[<@m, [{"a"}]>] out_shardings=[<@m, [{"a"}]>]
          manual_axes={"a", "b"} (%y: tensor<2xf32>) {
        %g = "stablehlo.all_gather"(%y) <{all_gather_dim = 0, use_global_device_ids, replica_groups =
          #stablehlo.replica_group_mesh_axes<mesh = @m, axes = [#stablehlo.axis_ref<name = "a">]>}>
          : (tensor<2xf32>) -> tensor<4xf32>
        sdy.return %g : tensor<4xf32>
      } : (tensor<4xf32>) -> tensor<8xf32>
      return %r : tensor<8xf32>
    }"""
    printed = str(fw.parse(text))
    assert "num_partitions=4" in printed and "f32[2] parameter(0)" in printed and "{{0,2},{1,3}}" in printed
    assert str(fw.parse(printed)) == printed


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ("all-reduce(x), replica_groups={{0,1}}, to_apply=add", "leaves out some of the 4 replicas"),
        ("all-reduce(x), replica_groups={{0,1},{2,4}}, to_apply=add", "names replica 4, but there are 4 replicas"),
        ("all-reduce(x), replica_groups={{0,1},{1,2,3}}, to_apply=add", "different devices"),
        ("all-reduce(x), replica_groups=[3,2]<=[4], to_apply=add", "make 2 groups, not 3"),
        ("all-reduce(x), replica_groups=[1,9999999]<=[9999999], to_apply=add", "1 to 1,048,576 devices"),
        ("all-reduce(x), replica_groups=mesh['a'=4] {'b'}, to_apply=add", "no axis 'b'"),
        ("f32[8] all-gather(x), dimensions={0}", "gives f32[16], but is declared as f32[8]"),
        ("all-gather(x), replica_groups={{0},{1,2,3}}, dimensions={0}", "groups of one size"),
        ("all-to-all(x), replica_groups={{0,1,2}}, dimensions={0}", "evenly among 3 devices"),
        ("all-to-all(x, x)", "an operand for each of 4 devices"),
        ("collective-permute(x), source_target_pairs={{0,1},{2,1}}", "targets of source_target_pairs"),
        ("collective-permute(x), channel_id=1, source_target_pairs={{0,1}}", "names partition 1"),
        ("map(x), to_apply=asks", "cannot be part of the function of map"),
    ],
)
def test_wrong_collectives(operation, cause):
    with pytest.raises(fw.Error, match=re.escape(cause)) as caught:
        on_ranks(fw.parse(module(f"r = {operation}")), 4)
    assert caught.value.place


def test_without_a_communicator_the_error_says_what_to_do():
    with pytest.raises(fw.Error, match=r":1:14: error: the program is for 4 devices.* comm= or use run --mpi"):
        fw.compile(module(FIRST))


@pytest.mark.parametrize(
    "operation",
    ["all-reduce(x), to_apply=add, replica_groups={{0}}", "collective-permute(x), source_target_pairs={{0,0}}"],
)
def test_a_map_over_a_process_s_own_device_is_not_spread_over_the_ranks(operation):
    text = module(f"r = {operation}", "is_scheduled=false")
    with pytest.raises(fw.Error, match=r"is for 1 device, but the communicator has 2 ranks.*AbstractMesh of 2"):
        on_ranks(fw.parse(text), 2)
    assert on_ranks(fw.parse(text.replace("0}}", "0},{1,1}}" if "pairs" in text else "0,1}}")), 2).devices.size == 2


def test_a_dump_from_after_xla_s_partitioner_is_the_program_of_one_device():
    text = """HloModule m, num_partitions=4
    ENTRY main.0_spmd { x = f32[3] parameter(0), sharding={devices=[4]<=[4]} ROOT r = negate(x) }"""
    assert on_ranks(fw.parse(str(fw.parse(text))), 4).entry.parameters[0].shape.dims == (3,)
    with pytest.raises(fw.Error, match="automatic sharding"):
        fw.parse(text.replace("_spmd", ""))


def test_a_map_in_gspmd_s_form_is_refused_unless_it_cuts_nothing():
    entering = 'r = f32[%d] custom-call(x), custom_call_target="SPMDFullToShardShape"'
    with pytest.raises(fw.Error, match=r"lowered for GSPMD.*jax_use_shardy_partitioner"):
        fw.parse(module(entering % 1, "num_partitions=4"))
    assert fw.parse(module(entering % 4, "num_partitions=1")).entry.root.shape.dims == (4,)


def test_a_ragged_exchange_is_not_taken_for_a_function_of_the_users():
    call = "%y = stablehlo.custom_call @ragged_all_to_all(%x) : (tensor<f32>) -> tensor<f32>"
    with pytest.raises(fw.Error, match="is a ragged-all-to-all, which is not supported; pad"):
        fw.parse(f"func.func @main(%x: tensor<f32>) -> tensor<f32> {{ {call} return %y : tensor<f32> }}")


@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
def test_how_a_ranks_arguments_and_results_are_cut(form):
    jax = pytest.importorskip("jax")
    P, auto = jax.sharding.PartitionSpec, jax.sharding.AxisType.Auto
    mesh = jax.sharding.AbstractMesh((2, 2), ("a", "b"), (auto, auto))
    rows, whole = (jax.sharding.NamedSharding(mesh, spec) for spec in (P("a"), P()))

    def mapped(second=(), **options):
        in_specs = P("a"), P(*second)
        return jax.shard_map(lambda x, y: x + y.sum(), mesh=mesh, in_specs=in_specs, out_specs=P("a"), **options)

    def parse(function, **options):
        x = np.ones(4, np.float32)
        return fw.parse(jax.jit(function, **options).trace(x, x).lower(lowering_platforms=("cpu",)).as_text(form))

    def shapes(function, **options):
        module = parse(function, **options)
        gathers = sum(op.opcode == "all-gather" for part in module.computations() for op in part.instructions)
        return *(x.shape.size for x in (*module.entry.parameters, module.entry.root)), gathers

    assert shapes(mapped(), in_shardings=(rows, whole), out_shardings=rows) == (2, 4, 2, 0)
    assert shapes(lambda x, y: mapped()(mapped()(x, -y) * 2, y)) == (2, 4, 2, 0)
    assert shapes(lambda x, y: jax.lax.fori_loop(0, 9, lambda _, x: mapped()(x, y), x)) == (2, 4, 2, 0)
    assert shapes(lambda x, y: mapped()(x + 1, y), in_shardings=(rows, whole)) == (2, 4, 2, 0)
    assert shapes(lambda x, y: mapped()(jax.numpy.arange(4.0), y) + x) == (4, 4, 2, 0)
    assert shapes(mapped(axis_names={"a"})) == (2, 4, 2, 0)
    assert shapes(mapped(), out_shardings=whole) == (2, 4, 4, 1)
    assert shapes(mapped(), in_shardings=rows) == (2, 2, 2, 1)
    assert shapes(lambda x, y: (z := mapped()(x, y)).sum() * z.max()) == (2, 4, 1, 1)
    for cause, function, options in [
        ("could be whole or a rank's shard; .* in_shardings", lambda x, y: mapped()(x + 1, y), {}),
        ("asks for automatic sharding", lambda x, y: x + y, {"in_shardings": rows}),
    ]:
        with pytest.raises(fw.Error, match=cause) as caught:
            parse(function, **options)
        assert caught.value.place
