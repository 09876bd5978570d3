"""Without AVX-512, a gather takes each lane's offset out of a vector."""

import numpy as np
import pytest
from programs import checked, program

import fusewright as fw


def lookup(table, indices, count):
    return program(f"""
        table = {table} parameter(0) at = {indices}[{count},1] parameter(1)
        found = {table.partition("[")[0]}[{count}] gather(table, at), offset_dims={{}}, collapsed_slice_dims={{0}},
          start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1}}""")


@pytest.mark.parametrize("count", [3, 4, 12, 1003])
@pytest.mark.parametrize(
    ("table", "indices"), [("f64[40]", "s32"), ("s32[88]", "s32"), ("f32[256]", "u8"), ("u8[256]", "s32")]
)
def test_a_lookup_reads_the_element_at_each_offset(table, indices, count):
    kinds = {"f64": np.float64, "f32": np.float32, "s32": np.int32, "u8": np.uint8}
    kind, size = table.rstrip("]").split("[")
    at = np.random.default_rng(0).integers(-9, 300, (count, 1)).astype(kinds[indices])
    checked(lookup(table, indices, count), np.arange(int(size))[::-1].astype(kinds[kind]), at)


@pytest.mark.parametrize("count", [3, 12, 64])
def test_a_binary_search_whose_offsets_are_known_to_be_small(count):
    jax = pytest.importorskip("jax")
    edges, x = np.arange(40.0), np.random.default_rng(0).uniform(-5, 45, count)
    with jax.enable_x64():
        text = jax.jit(jax.numpy.searchsorted).lower(edges, x).as_text()
    np.testing.assert_array_equal(fw.compile(text)(edges, x), np.searchsorted(edges, x))
