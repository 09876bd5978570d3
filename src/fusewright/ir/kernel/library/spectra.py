"""Eigensystems and singular values of small real matrices. Each repeats one step, which is free of branches."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from fusewright.ir.kernel.ir import Buffer
from fusewright.ir.kernel.library.matrices import Matrix, form_q, integer, norm, reflector, turned, unit_of
from fusewright.ir.kernel.scalar import Scalar, Variable

_MOST_STEPS = 30  # for each eigenvalue, as in LAPACK, or for all the singular values


def eigensystem(a: Matrix, is_lower: bool, cells: list[Buffer]) -> tuple[list[Scalar], Matrix, Scalar]:
    """`syevd`: the eigenvalues in rising order, the eigenvectors as rows, and `info`. Its locals go in `cells`.

    The signs of the vectors depend on every step, so these are LAPACK's: reflections to a tridiagonal matrix, and then
    implicit QL steps. The upper triangle, and QR steps, are the same with everything in reverse order.
    """
    n, order = len(a), 1 if is_lower else -1
    a = [row[::order] for row in a[::order]]
    unit = unit_of([x for k, row in enumerate(a) for x in row[: k + 1]])
    diagonal, beside, q = _tridiagonal([[a[max(i, j)][min(i, j)] * (1 / unit) for j in range(n)] for i in range(n)])
    d, e, z = diagonal[::order], beside[::order], [column[::order] for column in turned(q)[::order]]
    info = integer(unit, 0)
    if e:
        coupled = _coupled(d, e)
        is_reversed = abs(_first_of(coupled[::-1], d[:0:-1])) < abs(_first_of(coupled, d))
        d, e = _chosen(is_reversed, d[::-1], d), _chosen(is_reversed, e[::-1], e)
        z = [_chosen(is_reversed, *pair) for pair in zip(z[::-1], z)]
        (d, e, *z) = _iterate(
            [d, e, *z],
            lambda d, e, *_: functools.reduce(operator.or_, _coupled(d, e)),
            lambda d, e, *z: _ql_step(d, e, list(z), is_reversed),
            _MOST_STEPS * n,
            cells,
        )
        info = sum((each.select(integer(unit, 1), 0) for each in _coupled(d, e)), info)
        d, z = _chosen(is_reversed, d[::-1], d), [_chosen(is_reversed, *pair) for pair in zip(z[::-1], z)]
    rows = _sorted([[value, *vector] for value, vector in zip(d, z)])
    return [row[0] * unit for row in rows], [row[1:] for row in rows], info


def singular_values(a: Matrix, cells: list[Buffer]) -> list[Scalar]:
    """In falling order, of a finite matrix. Pairs of vectors are rotated until all are orthogonal (Hestenes)."""
    unit = unit_of([x for row in a for x in row])
    vectors = [[x * (1 / unit) for x in row] for row in (a if len(a) <= len(a[0]) else turned(a))]
    epsilon = float(np.finfo(unit.dtype.numpy).eps)

    def sweep(_: list[Scalar], *old: list[Scalar]) -> Matrix:
        new, askew = list(old), []
        for i, j in itertools.combinations(range(len(new)), 2):
            own, other, product = (_dot(new[k], new[m]) for k, m in ((i, i), (j, j), (i, j)))
            askew.append(abs(product) > (own * other).op("sqrt").multiply_add(len(new[i]) * epsilon, epsilon**3))
            ratio = (other - own) / (product + product)
            tangent = unit.like(1).copy_sign(ratio) / (abs(ratio) + ratio.multiply_add(ratio, 1).op("sqrt"))
            tangent = askew[-1].select(tangent, 0)
            cosine = 1 / tangent.multiply_add(tangent, 1).op("sqrt")
            new[i], new[j] = _rotated(new[i], new[j], cosine, cosine * tangent)
        return [[functools.reduce(operator.or_, askew).select(unit.like(1), 0)], *new]

    if len(vectors) > 1:
        _, *vectors = _iterate([[unit.like(1)], *vectors], lambda moved, *_: moved[0] > 0, sweep, _MOST_STEPS, cells)
    return [length * unit for (length,) in _sorted([[norm(vector)] for vector in vectors])][::-1]


def _tridiagonal(a: Matrix) -> tuple[list[Scalar], list[Scalar], Matrix]:
    """`sytrd` and `orgtr`: the diagonal, what lies beside it, and the product of the reflections."""
    scales = []
    for k in range(len(a) - 1):
        scales.append(reflector(a[k + 1 :], k))
        rest = range(k + 1, len(a))
        v = [scales[-1].like(1), *(row[k] for row in a[k + 2 :])]
        image = [_dot(a[i][k + 1 :], v) * scales[-1] for i in rest]
        share = _dot(image, v) * scales[-1] * -0.5
        w = [share.multiply_add(y, x) for x, y in zip(image, v)]
        for i, j in itertools.combinations_with_replacement(range(len(v)), 2) if len(v) > 1 else ():
            a[rest[i]][rest[j]] = a[rest[j]][rest[i]] = a[rest[i]][rest[j]] - _dot([v[i], w[i]], [w[j], v[j]])
    one, zero = a[0][0].like(1), a[0][0].like(0)
    q = [row[:-1] for row in a[1:]]
    if q:
        form_q(q, scales[:-1])
    whole = [[one, *[zero] * len(q)], *([zero, *row] for row in q)]
    return [row[k] for k, row in enumerate(a)], [row[k] for k, row in enumerate(a[1:])], whole


def _coupled(d: Sequence[Scalar], e: Sequence[Scalar]) -> list[Scalar]:
    """Which elements beside the diagonal are not negligible. A NaN never is."""
    limits = np.finfo(d[0].dtype.numpy)
    bounds = ((abs(x * y) * (limits.eps / 2) ** 2 + limits.tiny) for x, y in itertools.pairwise(d))
    return [~(x * x <= bound) for x, bound in zip(e, bounds)]


def _ql_step(d: list[Scalar], e: list[Scalar], z: Matrix, is_reversed: Scalar) -> Matrix:
    """On the first run of coupled rows: one step with Wilkinson's shift, or the exact rotation if there are two."""
    coupled = _coupled(d, e)
    never = coupled[0].like(False)
    inside: list[Scalar] = []
    seen = never
    for each in coupled:
        inside.append(each & (inside[-1] | ~seen) if inside else each)
        seen |= each
    starts = [each & ~before for each, before in zip(inside, [never, *inside])]
    ends = [each & ~after for each, after in zip(inside, [*inside[1:], never])]
    top, coupling, second = (_first_of(starts, values) for values in (d, e, d[1:]))
    upper, lower, pair_cosine, pair_sine = _of_two(top, coupling, second, is_reversed)
    gap = (second - top) / (coupling + coupling)
    shift = top - coupling / (gap + gap.multiply_add(gap, 1).op("sqrt").copy_sign(gap))
    d, e, z = list(d), [each.select(x, 0) for each, x in zip(coupled, e)], list(z)
    chased, cosine, sine, moved = top, top, top, top
    for i in reversed(range(len(e))):
        chased, cosine, sine, moved = _chosen(
            ends[i], [d[i + 1] - shift, top.like(1), top.like(1), top.like(0)], [chased, cosine, sine, moved]
        )
        kept, is_pair = cosine * e[i], starts[i] & ends[i]
        cosine, sine, length = _givens(chased, sine * e[i])
        if i + 1 < len(e):
            e[i + 1] = (inside[i] & ~ends[i]).select(length, e[i + 1])
        below = d[i + 1] - moved
        mixed = (d[i] - below).multiply_add(sine, (cosine + cosine) * kept)
        moved, chased = sine * mixed, cosine.multiply_add(mixed, -kept)
        d[i + 1] = is_pair.select(lower, inside[i].select(below + moved, d[i + 1]))
        d[i] = is_pair.select(upper, starts[i].select(d[i] - moved, d[i]))
        e[i] = is_pair.select(0, starts[i].select(chased, e[i]))
        rotation = _chosen(is_pair, [pair_cosine, pair_sine], [inside[i].select(cosine, 1), inside[i].select(sine, 0)])
        z[i], z[i + 1] = _rotated(z[i], z[i + 1], *rotation)
    return [d, e, *z]


def _of_two(first: Scalar, b: Scalar, second: Scalar, is_reversed: Scalar) -> list[Scalar]:
    """`laev2`: the eigenvalues of two rows, and the rotation. The larger goes to the row that came first originally."""
    a, c = _chosen(is_reversed, [second, first], [first, second])
    total, difference = a + c, a - c
    spread = norm([difference, b + b])
    larger = (total + (total < 0).select(-spread, spread)) * 0.5
    big, small = _chosen(abs(a) > abs(c), [a, c], [c, a])
    smaller = total.equal(0).select(-larger, big / larger * small - b / larger * b)
    far = difference + (difference < 0).select(-spread, spread)
    is_steep = abs(far) > abs(b + b)
    slope = -is_steep.select(b + b, far) / is_steep.select(far, b + b)
    along = 1 / slope.multiply_add(slope, 1).op("sqrt")
    cosine, sine = _chosen(is_steep, [slope * along, along], [along, slope * along])
    cosine, sine = _chosen((total < 0).equal(difference < 0), [-sine, cosine], [cosine, sine])
    return _chosen(is_reversed, [smaller, larger, cosine, sine], [larger, smaller, cosine, -sine])


def _givens(x: Scalar, y: Scalar) -> list[Scalar]:
    """`lartg`: a cosine that is not negative, a sine, and the signed length."""
    unit = abs(x).at_least(abs(y))
    scaled = x / unit, y / unit
    length = _dot(scaled, scaled).op("sqrt")
    length = (x < 0).select(-length, length)
    return _chosen(y.equal(0), [x.like(1), x.like(0), x], [scaled[0] / length, scaled[1] / length, length * unit])


def _rotated(x: list[Scalar], y: list[Scalar], cosine: Scalar, sine: Scalar) -> tuple[list[Scalar], list[Scalar]]:
    pairs = list(zip(x, y))
    return [_dot(pair, [cosine, -sine]) for pair in pairs], [_dot(pair, [sine, cosine]) for pair in pairs]


def _sorted(rows: Matrix) -> Matrix:
    """By their first elements."""
    for i, j in itertools.combinations(range(len(rows)), 2):
        swaps = rows[j][0] < rows[i][0]
        rows[i], rows[j] = _chosen(swaps, rows[j], rows[i]), _chosen(swaps, rows[i], rows[j])
    return rows


def _iterate(
    state: Matrix, goes_on: Callable[..., Scalar], step: Callable[..., Matrix], most: int, cells: list[Buffer]
) -> Matrix:
    """The two functions take the rows of the state."""
    steps = Variable(integer(state[0][0], 0))
    variables = [[Variable(x) for x in row] for row in state]
    cells += [variable.cell for row in ([steps], *variables) for variable in row]

    def current() -> Matrix:
        return [[variable.get() for variable in row] for row in variables]

    with state[0][0].builder.repeat_while(lambda: (goes_on(*current()) & (steps.get() < most)).value):
        for row, values in zip(variables, step(*current())):
            for variable, value in zip(row, values):
                variable.set(value)
        steps.set(steps.get() + 1)
    return current()


def _dot(x: Sequence[Scalar], y: Sequence[Scalar]) -> Scalar:
    total = x[0] * y[0]
    for left, right in zip(x[1:], y[1:]):
        total = left.multiply_add(right, total)
    return total


def _chosen(condition: Scalar, on_true: Sequence[Scalar], on_false: Sequence[Scalar]) -> list[Scalar]:
    return [condition.select(x, y) for x, y in zip(on_true, on_false)]


def _first_of(flags: Sequence[Scalar], values: Sequence[Scalar]) -> Scalar:
    """The value of the first flag that is set, or else of the last."""
    found = values[len(flags) - 1]
    for flag, value in list(zip(flags, values))[-2::-1]:
        found = flag.select(value, found)
    return found
