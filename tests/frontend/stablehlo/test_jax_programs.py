"""What JAX writes, in each form that it can be saved in, against what JAX computes."""

import importlib.util
import struct

import numpy as np
import pytest

import fusewright as fw

jax = pytest.importorskip("jax", reason="JAX is not installed")
jnp, lax = jax.numpy, jax.lax

X = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)


def control(x):
    def step(total, row):
        return lax.cond(row[0] > 0, lambda: total + row * x[0], lambda: -total), row.argmax()

    return lax.scan(step, x[1], x), lax.switch(x.argmin() % 3, [jnp.sin, jnp.arctan, lax.optimization_barrier], x)


def windows(x):
    def pooled(image):
        image = lax.conv_general_dilated(image, image[..., :2, :3], (1, 2), "SAME", rhs_dilation=(2, 1))
        return lax.reduce_window(image, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 1), "VALID").sum()

    return jax.grad(pooled)(x[None, None]), x.at[jnp.array([3, 0]), 1:3].add(2.0), x.argsort(0), lax.top_k(x, 2)


def algebra(x):
    product = lax.dot(x, x.T, precision=lax.DotAlgorithmPreset.F32_F32_F32)
    return (
        jnp.linalg.solve(product, x),
        jnp.arctan(jnp.fft.rfft(x)),
        lax.approx_max_k(x, 2),
        lax.reduce_precision(x, 5, 3),
    )


def chance(x):
    state = lax.bitcast_convert_type(x[0, :4], np.uint32)
    return (
        jax.random.normal(jax.random.key(1), (5,)),
        lax.rng_bit_generator(state, (3,)),
        jnp.arange(200.0) * np.arange(200),
    )


def sharded(x):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:1], "rows")
    rows = jax.sharding.PartitionSpec("rows")
    x = lax.with_sharding_constraint(x, jax.sharding.NamedSharding(mesh, rows))

    def each(part):
        return lax.psum(part, "rows") + lax.all_gather(part, "rows", tiled=True) + lax.axis_index("rows")

    return jax.shard_map(each, mesh=mesh, in_specs=rows, out_specs=rows)(x)


def assert_same(got, expected):
    got, expected = jax.tree.leaves(got), jax.tree.leaves(expected)
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5 * (ours.dtype.kind in "fc"), atol=1e-5, strict=True)


@pytest.mark.parametrize("program", [control, windows, algebra, chance, sharded])
def test_short_and_generic_forms(program):
    with jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(program).lower(X)
        expected = lowered.compile()(X)
    generic = lowered.compiler_ir().operation.get_asm(
        print_generic_op_form=True, enable_debug_info=True, use_local_scope=True
    )
    for text in (lowered.as_text(debug_info=True), generic):
        module = fw.parse(text)
        assert_same(fw.compile(module, target="interpreter")(X), expected)
        assert any((each.metadata or {}).get("source_file") == __file__ for each in module.entry.instructions)


@pytest.fixture(scope="module")
def bytecode():
    return jax.export.export(jax.jit(lambda x: lax.top_k(x, 2)))(X).mlir_module_serialized


def in_flatbuffer(data):
    """As `Exported.serialize` stores it: a table whose field 13 is a byte string."""
    fields = struct.pack("<16H", 32, 8, *[0] * 13, 4)
    return struct.pack("<I", 36) + fields + struct.pack("<iII", 32, 4, len(data)) + data + bytes(8)


def test_bytecode_is_read_through_jaxlib(bytecode, tmp_path):
    (tmp_path / "exported").write_bytes(in_flatbuffer(bytecode))
    assert_same(fw.compile(tmp_path / "exported", target="interpreter")(X), lax.top_k(X, 2))
    (tmp_path / "cut").write_bytes(bytecode[:-40])
    with pytest.raises(
        fw.Error, match="cut:1:1: error: the file is MLIR bytecode that the installed jaxlib cannot read"
    ):
        fw.parse(tmp_path / "cut")


def test_without_jaxlib_the_error_says_how_to_get_text(bytecode, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for data, message in ((bytecode, "MLIR bytecode.*as_text"), (in_flatbuffer(bytecode), "jax.export.*mlir_module")):
        (tmp_path / "program").write_bytes(data)
        with pytest.raises(fw.Error, match=message):
            fw.parse(tmp_path / "program")


def sized_by_the_batch(x):
    rows = x.shape[0]

    def step(total, row):
        return lax.cond(row[0] > 0, lambda: total + jnp.ones(rows) * row[1], lambda: -total), row.argmax()

    return (
        lax.scan(step, jnp.zeros(rows), x),
        jnp.pad(x, ((rows // 2, 1), (0, 0))).reshape(-1, 3).T[:, 1::2] / rows,
        lax.dynamic_slice(x, (x.argmax() % 2, 1), (rows - 1, 2)),
        lax.reduce_window(x, -np.inf, lax.max, (rows // 2, 2), (1, 2), "SAME"),
        lax.conv_general_dilated(x[None, None], x[None, None, :2, :3], (2, 1), "SAME"),
        lax.top_k(x.T, rows // 2),
        lax.approx_max_k(x.T, rows // 2),
        x[x[:, 0].argsort()].astype(jnp.bfloat16).view(jnp.uint8),
        jnp.linalg.cholesky(x @ x.T + jnp.eye(rows)),
        lax.rng_bit_generator(jnp.arange(4, dtype=jnp.uint32), (rows, 2), algorithm=lax.RandomAlgorithm.RNG_PHILOX),
    )


def exported(function, sizes):
    return jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(jax.export.symbolic_shape(sizes), np.float32))


def test_an_export_with_symbolic_sizes_gives_what_jax_does():
    saved = exported(sized_by_the_batch, "2*n, 6")
    executable = fw.compile(saved.mlir_module(), target="interpreter")
    assert_same(executable(X), jax.jit(sized_by_the_batch)(X))
    assert [x.shape for x in executable(X[:2])] == [x.shape for x in jax.tree.leaves(jax.eval_shape(saved.call, X[:2]))]
    with pytest.raises(fw.Error, match=r"Division had remainder 1 when computing the value of 'n'.*\(2\*n, 6\)"):
        executable(X[:3])


def test_jit_calls_an_export_with_symbolic_sizes():
    saved = exported(lambda x: jnp.concatenate([x, x]).reshape(-1) / x.shape[0], "b, 6")
    for x in (X, X[:1]):
        assert_same(fw.jit(saved.call, target="interpreter")(x), np.concatenate([x, x]).ravel() / len(x))


@pytest.mark.parametrize("form", [{}, {"use_local_scope": True}, {"print_generic_op_form": True}])
def test_locations_may_be_printed_for_people_as_torch_xla_does(form):
    module = jax.jit(control).lower(X).compiler_ir().operation
    usual, pretty = (module.get_asm(enable_debug_info=True, pretty_debug_info=flag, **form) for flag in (False, True))
    assert "loc(" not in pretty
    assert 'test_jax_programs.py" source_line' in str(fw.parse(usual))
    assert str(fw.parse(pretty)) == str(fw.parse(usual))
