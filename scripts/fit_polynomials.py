#!/usr/bin/env python3
"""Derive the math library's constants, and write them to src/fusewright/loops/library/coefficients.py.

Each fit is near-minimax, by Lawson's algorithm: least squares, reweighted towards the largest errors. Coefficients are
rounded one at a time, and the rest fitted again to make up for it. Needs mpmath; prints each fit's error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf

OUTPUT = Path(__file__).resolve().parents[1] / "src/fusewright/loops/library/coefficients.py"
DIGITS = {32: 24, 64: 53}
QUADRANT_BITS = {32: 13, 64: 24}  # of the largest multiple of pi / 2 that the quick reduction takes
ERF_LIMIT = {32: 3.875, 64: 5.9375}  # erf rounds to 1 from here on
ERF_TERMS = {32: (7, 5), 64: (14, 12)}
ROUNDS = 40

mp.dps = 90
Real = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Series:
    """A polynomial for `target` on an interval. Its error times `weight` is the relative error of the result."""

    name: str
    meaning: str
    target: Real
    weight: Real
    interval: tuple[mpf, mpf]
    terms: dict[int, int]


def odd_series(name: str, meaning: str, function: Real, limit: mpf, terms: dict[int, int]) -> Series:
    """function(x) = x + x^3 P(x^2)."""

    def ratio(z: mpf) -> mpf:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return Series(name, meaning, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), (0, limit**2), terms)


def all_series() -> list[Series]:
    ln2, margin = mp.log(2), mpf("1.002")  # a reduction's n may be off where it is nearly a tie
    log_limit, angle = (3 - 2 * mp.sqrt(2)) ** 2, mp.pi / 4 * margin

    def atanh_ratio(z: mpf) -> mpf:
        return mp.atanh(mp.sqrt(z)) / mp.sqrt(z)

    # fmt: off
    return [
        Series("EXP", "exp(r) = 1 + r + r^2 P(r)", lambda r: (mp.expm1(r) - r) / r**2,
               lambda r: r**2 / abs(mp.expm1(r)), (-ln2 / 2 * margin, ln2 / 2 * margin), {32: 5, 64: 10}),
        odd_series("SINH", "sinh(x) = x + x^3 P(x^2)", mp.sinh, mpf(1), {32: 3, 64: 7}),
        Series("COTH", "r coth(r) = 1 + r^2 P(r^2)", lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z,
               lambda z: z, (0, (ln2 / 4 * margin) ** 2), {32: 2, 64: 5}),
        Series("LOG", "2 atanh(s) = 2 s + s^3 P(s^2)", lambda z: 2 * (atanh_ratio(z) - 1) / z,
               lambda z: z / 2, (0, log_limit), {32: 3, 64: 7}),
        Series("LONG_LOG", "3 atanh(s) = 3 s + s^3 + s^5 P(s^2)", lambda z: (3 * atanh_ratio(z) - 3 - z) / z**2,
               lambda z: z**2 / 3, (0, log_limit), {32: 3, 64: 8}),
        Series("CBRT", "cbrt(x) is about P(x)", mp.cbrt, lambda x: 1 / mp.cbrt(x),
               (mp.sqrt(2) / 4, mp.sqrt(2) * 2), {32: 4, 64: 5}),
        odd_series("SIN", "sin(r) = r + r^3 P(r^2)", mp.sin, angle, {32: 3, 64: 6}),
        Series("COS", "cos(r) = 1 + r^2 P(r^2)", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
               lambda z: z / mp.cos(mp.sqrt(z)), (0, angle**2), {32: 4, 64: 7}),
        odd_series("ATAN", "atan(x) = x + x^3 P(x^2)", mp.atan, mpf(1), {32: 8, 64: 20}),
        odd_series("ASIN", "asin(x) = x + x^3 P(x^2)", mp.asin, mpf(1) / 2, {32: 5, 64: 12}),
    ]
    # fmt: on


def rounded(x: mpf, digits: int) -> mpf:
    with mp.workprec(digits):
        return +x


def nodes(low: mpf, high: mpf, unknowns: int) -> list[mpf]:
    count = 8 * unknowns + 24  # even, so that none falls in the middle
    return [low + (high - low) * (1 - mp.cospi((at + mpf(1) / 2) / count)) / 2 for at in range(count)]


def minimax(
    rows: list[list[mpf]], targets: list[mpf], weigh: Callable[[Sequence[mpf] | None], list[mpf]], digits: int
) -> tuple[list[mpf], mpf]:
    """Rounded c that keeps the largest |weight * (row . c - target)| small, and that error. Weights may depend on c."""
    columns = list(zip(*rows))
    size = len(columns)

    def errors(solution: Sequence[mpf]) -> list[mpf]:
        return [abs(w * (mp.fdot(row, solution) - t)) for w, row, t in zip(weigh(solution), rows, targets)]

    solution, emphasis = None, [mpf(1)] * len(rows)
    for step in range(ROUNDS):
        weights = [e * w * w for e, w in zip(emphasis, weigh(solution))]
        weighted = [[w * entry for w, entry in zip(weights, column)] for column in columns]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
        moments = mp.matrix([mp.fdot(a, targets) for a in weighted])
        solution = list(mp.lu_solve(gram, moments))
        if step >= 4:  # weights that depend on the solution have settled
            emphasis = [e * error for e, error in zip(emphasis, errors(solution))]
            total = mp.fsum(emphasis)
            emphasis = [e / total for e in emphasis]

    fixed: list[mpf] = []
    for at in range(size):
        rest = [moments[i] - mp.fdot([gram[i, j] for j in range(at)], fixed) for i in range(at, size)]
        fixed.append(rounded(mp.lu_solve(gram[at:, at:], rest)[0], digits))
    return fixed, max(errors(fixed))


def fit_series(series: Series, width: int) -> list[mpf]:
    terms = series.terms[width]
    points = nodes(*series.interval, terms)
    weights = [series.weight(x) for x in points]
    rows = [[x**power for power in range(terms)] for x in points]
    solution, error = minimax(rows, [series.target(x) for x in points], lambda _: weights, DIGITS[width])
    report(series.name, width, error)
    return solution


def fit_erf(width: int) -> tuple[list[mpf], list[mpf]]:
    """erf = x p / (x p + q), with q(0) = 1. Multiplied out, x p erfc - q erf = 0 is linear in the coefficients."""
    top, bottom = ERF_TERMS[width]
    points = nodes(mpf(0), mpf(ERF_LIMIT[width]), top + bottom)
    values = [mp.erf(x) for x in points]
    rows = [
        [x ** (power + 1) * (1 - y) for power in range(top)] + [-y * x**power for power in range(1, bottom)]
        for x, y in zip(points, values)
    ]

    def weigh(solution: Sequence[mpf] | None) -> list[mpf]:
        if solution is None:
            return [1 / y for y in values]
        p, q = solution[:top][::-1], [1, *solution[top:]][::-1]
        return [1 / (y * (x * mp.polyval(p, x) + mp.polyval(q, x))) for x, y in zip(points, values)]

    solution, error = minimax(rows, values, weigh, DIGITS[width])
    report("ERF", width, error)
    return solution[:top], [mpf(1), *solution[top:]]


def report(name: str, width: int, error: mpf) -> None:
    print(f"{name} f{width}: relative error {mp.nstr(error, 3)}, or {mp.nstr(error * 2 ** DIGITS[width], 3)} ulp")


def parts(x: mpf, short_digits: int, count: int, width: int) -> list[mpf]:
    """Positive floats that add up to x, all but the last of them short."""
    found = []
    for _ in range(count - 1):
        unit = mpf(2) ** (mp.frexp(x)[1] - short_digits)
        found.append(mp.floor(x / unit) * unit)
        x -= found[-1]
    return [*found, rounded(x, DIGITS[width])]


def words(x: Callable[[], mpf], width: int, count: int) -> list[int]:
    """The first words after the point."""
    with mp.workprec(width * (count + 1)):
        digits = int(mp.floor(x() * mpf(2) ** (width * count)))
    return [digits >> width * at & (1 << width) - 1 for at in reversed(range(count))]


def spelt(value: object) -> str:
    if isinstance(value, list):
        return "(\n" + "".join(f"        {spelt(item)},\n" for item in value) + "    )"
    return f"0x{value:X}" if isinstance(value, int) else repr(float(value))


def main() -> None:
    erf = {width: fit_erf(width) for width in DIGITS}
    # fmt: off
    tables = [
        *((s.name, s.meaning, lambda width, s=s: fit_series(s, width)) for s in all_series()),
        ("ERF_NUMERATOR", "erf(x) / erfc(x) = x P(x) / Q(x)", lambda width: erf[width][0]),
        ("ERF_DENOMINATOR", "Q", lambda width: erf[width][1]),
        ("ERF_LIMIT", "Where that fit ends, and erf rounds to 1", ERF_LIMIT.get),
        ("LN2_PARTS", "The first part times any exponent is exact",
         lambda width: parts(mp.log(2), DIGITS[width] - {32: 8, 64: 11}[width], 2, width)),
        ("LONG_LOG_FACTOR", "2 / (3 ln 2), the first part half as long as a float",
         lambda width: parts(2 / (3 * mp.log(2)), DIGITS[width] // 2, 2, width)),
        ("HALF_PI_PARTS", "All parts but the last times a whole number up to QUADRANT_LIMIT are exact",
         lambda width: parts(mp.pi / 2, DIGITS[width] - QUADRANT_BITS[width], 4, width)),
        ("QUADRANT_LIMIT", "In quarter turns", lambda width: 1 << QUADRANT_BITS[width]),
        ("TWO_OVER_PI_WORDS", "Enough of 2 / pi for the largest float",
         lambda width: words(lambda: 2 / mp.pi, width, {32: 7, 64: 19}[width])),
        ("QUARTER_PI_WORD", "pi / 4 in fixed point", lambda width: words(lambda: mp.pi / 4, width, 1)[0]),
    ]
    # fmt: on
    text = '"""Constants for each width of float, constant terms first. Written by scripts/fit_polynomials.py."""\n'
    for name, meaning, derive in tables:
        entries = "".join(f"    {width}: {spelt(derive(width))},\n" for width in DIGITS)
        text += f"\n# {meaning}\n{name} = {{\n{entries}}}\n"
    OUTPUT.write_text(text)


if __name__ == "__main__":
    main()
