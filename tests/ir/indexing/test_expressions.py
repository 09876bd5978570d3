import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from fusewright.ir.indexing import Var, constant, delinearize, linearize

VARIABLES = [Var(0, 5), Var(0, 3), Var(-2, 4)]

trees = st.recursive(
    st.sampled_from(VARIABLES) | st.integers(-9, 9).map(constant),
    lambda inner: (
        st.tuples(st.sampled_from("+-"), inner, inner)
        | st.tuples(st.just("*"), inner, st.integers(-12, 12))
        | st.tuples(st.sampled_from("/%"), inner, st.sampled_from([1, 2, 3, 4, 6, 8, 12, 24]))
    ),
    max_leaves=8,
)


def evaluate(tree, leaf):
    if not isinstance(tree, tuple):
        return leaf(tree)
    sign, left, right = tree
    left, right = evaluate(left, leaf), right if isinstance(right, int) else evaluate(right, leaf)
    return getattr(left, {"+": "__add__", "-": "__sub__", "*": "__mul__", "/": "__floordiv__", "%": "__mod__"}[sign])(
        right
    )


@settings(max_examples=300)
@given(trees)
def test_simplifying_keeps_every_value_and_the_range_holds_them(tree):
    index = evaluate(tree, lambda leaf: leaf.index if isinstance(leaf, Var) else leaf)
    for point in itertools.product(*(range(var.lo, var.hi + 1) for var in VARIABLES)):
        values = dict(zip(VARIABLES, point))
        wanted = evaluate(tree, lambda leaf, values=values: values[leaf] if isinstance(leaf, Var) else leaf.const)
        assert index.substitute({var: constant(value) for var, value in values.items()}) == constant(wanted)
        assert index.lo <= wanted <= index.hi


@given(st.lists(st.integers(1, 7), min_size=1, max_size=5))
def test_an_offset_survives_the_trip_through_a_position(dims):
    size = linearize([constant(size - 1) for size in dims], dims).const + 1
    offset = Var(0, size - 1).index
    assert linearize(delinearize(offset, dims), dims) == offset


def test_a_quotient_simplifies_only_where_the_range_allows():
    row, narrow, wide = Var(0, 7).index, Var(0, 3).index, Var(0, 4).index
    assert (4 * row + narrow) // 4 == row
    assert (4 * row + narrow) % 4 == narrow
    assert (4 * row + wide) // 4 != row


def test_a_variable_under_a_division_has_no_stride():
    row, column = Var(0, 7), Var(0, 7)
    index = 3 * row.index + column.index // 2
    assert (index.stride(row), index.stride(column), index.stride(Var(0, 1))) == (3, None, 0)
