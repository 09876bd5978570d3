import itertools
import random

import pytest

from fusewright.ir.indexing import Var, constant, may_equal, may_meet, may_overtake, total

ROW, COLUMN, BASE, N = Var(0, 7), Var(0, 11), Var(-1000, 1000), Var(-(2**31), 2**31 - 1)
LONG = Var(0, 2**31 - 2)
row, column, base, n, step = ROW.index, COLUMN.index, BASE.index, N.index, LONG.index


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (constant(3), constant(4), False),
        (base + 3, base + 3, True),
        (row, column + 8, False),
        (row, column + 7, True),
        (2 * row, 4 * column + 1, False),
        (2 * row, 4 * column + 2, True),
        (16 * base + row, constant(8), False),
        (16 * base + row, constant(7), True),
    ],
)
def test_equality(first, second, expected):
    assert may_equal(first, second) == expected


def test_private_variables_differ_between_the_two():
    assert not may_meet(base + row, base + row + 1, [])
    assert may_meet(base + row, base + row + 1, [ROW])
    assert not may_meet(base + row, base + row + 8, [ROW])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (base + row, base + row, False),
        (base + row, base + row - 1, False),
        (base + row, base + row + 1, True),
        (base - row, base - row + 1, False),
        (base - row, base - row - 1, True),
        (row, row + 8, False),
        (row, constant(0), False),
        (row, constant(1), True),
        (12 * row + column, 12 * row + column, False),
        (11 * row + column, 11 * row + column, True),
    ],
)
def test_overtaking(first, second, expected):
    assert may_overtake(first, second, ROW, [COLUMN]) == expected


def test_a_run_time_extent_separates_halves():
    assert may_overtake(step, step + n, LONG)
    assert not may_overtake(step, step + n, LONG, extent=n)
    assert may_overtake(step, step + n - 1, LONG, extent=n)


def test_every_proof_survives_a_search():
    rng = random.Random(0)
    axis, inner, extent = Var(0, 4), Var(0, 2), Var(0, 5)

    def subscript():
        terms = [(var.index, rng.choice((0, 0, 1, 1, 2, 3, -1))) for var in (axis, inner, extent)]
        index = total(terms, rng.randrange(-4, 5))
        return rng.choice((index, index, index, index // 2, index % 3))

    def values(index, at, count):
        points = ({axis: constant(at), inner: constant(each), extent: constant(count)} for each in range(3))
        return {index.substitute(point).const for point in points}

    proofs = 0
    for _ in range(400):
        first, second = subscript(), subscript()
        if not may_overtake(first, second, axis, [inner], extent.index):
            proofs += 1
            for count in range(6):
                for early, late in itertools.combinations(range(count), 2):
                    assert not values(first, late, count) & values(second, early, count), (first, second)
    assert proofs > 40
