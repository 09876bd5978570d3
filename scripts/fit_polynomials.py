#!/usr/bin/env python3
"""Derive the math library's constants, and write them to src/fusewright/ir/kernel/library/coefficients.py.

Each fit is near-minimax, by Lawson's algorithm: least squares, reweighted towards the largest errors. Coefficients are
rounded one at a time, and the rest fitted again to make up for it. Needs mpmath; prints each fit's error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf  # type: ignore[import-untyped]

OUTPUT = Path(__file__).resolve().parents[1] / "src/fusewright/ir/kernel/library/coefficients.py"
DIGITS = {32: 24, 64: 53}
QUADRANT_BITS = {32: 13, 64: 24}  # of the largest multiple of pi / 2 that the quick reduction takes
ERF_FITTED = {32: 4.0, 64: 6.0}  # erf has rounded to 1 by here
ROUNDS = 30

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
    terms: int


def odd_series(name: str, meaning: str, function: Real, limit: mpf, terms: int) -> Series:
    """function(x) = x + x^3 P(x^2)."""

    def ratio(z: mpf) -> mpf:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return Series(name, meaning, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), (0, limit**2), terms)


def all_series(width: int) -> list[Series]:
    ln2, margin = mp.log(2), mpf("1.002")  # a reduction's n may be off where it is nearly a tie
    log_limit, angle = (3 - 2 * mp.sqrt(2)) ** 2, mp.pi / 4 * margin

    def terms(for_f32: int, for_f64: int) -> int:
        return for_f32 if width == 32 else for_f64

    def erf_slack(z: mpf) -> mpf:
        return 1 - mp.erf(mp.sqrt(z)) ** 2

    def erf_ratio(z: mpf) -> mpf:
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z * erf_slack(z))

    def atanh_ratio(z: mpf) -> mpf:
        return mp.atanh(mp.sqrt(z)) / mp.sqrt(z)

    # fmt: off
    return [
        Series("EXP", "exp(r) = 1 + r + r^2 P(r)", lambda r: (mp.expm1(r) - r) / r**2,
               lambda r: r**2 / abs(mp.expm1(r)), (-ln2 / 2 * margin, ln2 / 2 * margin), terms(5, 10)),
        odd_series("SINH", "sinh(x) = x + x^3 P(x^2)", mp.sinh, mpf(1), terms(3, 7)),
        Series("COTH", "r coth(r) = 1 + r^2 P(r^2)", lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z,
               lambda z: z, (0, (ln2 / 4 * margin) ** 2), terms(2, 5)),
        Series("ERF", "erf(x) = u / sqrt(1 + u^2), for u = x P(x^2)", erf_ratio, lambda z: erf_slack(z) / erf_ratio(z),
               (0, mpf(ERF_FITTED[width]) ** 2), terms(9, 28)),
        Series("LOG", "2 atanh(s) = 2 s + s^3 P(s^2)", lambda z: 2 * (atanh_ratio(z) - 1) / z,
               lambda z: z / 2, (0, log_limit), terms(3, 7)),
        Series("LONG_LOG", "3 atanh(s) = 3 s + s^3 + s^5 P(s^2)", lambda z: (3 * atanh_ratio(z) - 3 - z) / z**2,
               lambda z: z**2 / 3, (0, log_limit), terms(3, 8)),
        Series("CBRT", "cbrt(x) is about P(x)", mp.cbrt, lambda x: 1 / mp.cbrt(x),
               (mp.sqrt(2) / 4, mp.sqrt(2) * 2), terms(4, 5)),
        odd_series("SIN", "sin(r) = r + r^3 P(r^2)", mp.sin, angle, terms(3, 6)),
        Series("COS", "cos(r) = 1 + r^2 P(r^2)", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
               lambda z: z / mp.cos(mp.sqrt(z)), (0, angle**2), terms(4, 7)),
        odd_series("ATAN", "atan(x) = x + x^3 P(x^2)", mp.atan, mpf(1), terms(8, 20)),
        odd_series("ASIN", "asin(x) = x + x^3 P(x^2)", mp.asin, mpf(1) / 2, terms(5, 12)),
    ]
    # fmt: on


def rounded(x: mpf, digits: int) -> mpf:
    with mp.workprec(digits):
        return +x


def fit(series: Series, width: int) -> list[mpf]:
    (low, high), count = series.interval, 8 * series.terms + 24  # even, so that no point falls in the middle
    points = [low + (high - low) * (1 - mp.cospi((at + mpf(1) / 2) / count)) / 2 for at in range(count)]
    weights = [series.weight(x) for x in points]
    columns = [[w * x**power for w, x in zip(weights, points)] for power in range(series.terms)]
    targets = [w * series.target(x) for w, x in zip(weights, points)]

    def errors(solution: Sequence[mpf]) -> list[mpf]:
        return [abs(mp.fdot(row, solution) - target) for row, target in zip(zip(*columns), targets)]

    emphasis = [mpf(1)] * count
    for _ in range(ROUNDS):
        weighted = [[e * entry for e, entry in zip(emphasis, column)] for column in columns]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
        moments = [mp.fdot(a, targets) for a in weighted]
        found = errors(list(mp.lu_solve(gram, moments)))
        worst = max(found)
        emphasis = [e * error / worst for e, error in zip(emphasis, found)]

    fixed: list[mpf] = []
    for at in range(series.terms):
        rest = [moments[i] - mp.fdot([gram[i, j] for j in range(at)], fixed) for i in range(at, series.terms)]
        fixed.append(rounded(mp.lu_solve(gram[at:, at:], rest)[0], DIGITS[width]))
    print(f"{series.name} f{width}: relative error {mp.nstr(max(errors(fixed)), 3)}")
    return fixed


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


def spelt(value: int | mpf | list[mpf]) -> str:
    if isinstance(value, list):
        return "(\n" + "".join(f"        {spelt(item)},\n" for item in value) + "    )"
    return f"0x{value:X}" if isinstance(value, int) else repr(float(value))


def constants(width: int) -> list[tuple[str, str, object]]:
    """Each constant's name, meaning and value."""
    digits, narrow = DIGITS[width], width == 32
    # fmt: off
    return [
        *((series.name, series.meaning, fit(series, width)) for series in all_series(width)),
        ("ERF_LIMIT", "Past the fit, where u has grown so that 1 + u^2 rounds to u^2", ERF_FITTED[width] + 1),
        ("LN2_PARTS", "The first part times any exponent is exact",
         parts(mp.log(2), digits - (8 if narrow else 11), 2, width)),
        ("LONG_LOG_FACTOR", "2 / (3 ln 2), the first part half as long as a float",
         parts(2 / (3 * mp.log(2)), digits // 2, 2, width)),
        ("HALF_PI_PARTS", "All parts but the last times a whole number up to QUADRANT_LIMIT are exact",
         parts(mp.pi / 2, digits - QUADRANT_BITS[width], 4, width)),
        ("QUADRANT_LIMIT", "In quarter turns", 1 << QUADRANT_BITS[width]),
        ("TWO_OVER_PI_WORDS", "Enough of 2 / pi for the largest float",
         words(lambda: 2 / mp.pi, width, 7 if narrow else 19)),
        ("QUARTER_PI_WORD", "pi / 4 in fixed point", words(lambda: mp.pi / 4, width, 1)[0]),
    ]
    # fmt: on


def main() -> None:
    text = '"""Constants for each width of float, constant terms first. Written by scripts/fit_polynomials.py."""\n'
    for (name, meaning, for_f32), (_, _, for_f64) in zip(constants(32), constants(64)):
        text += f"\n# {meaning}\n{name} = {{\n    32: {spelt(for_f32)},\n    64: {spelt(for_f64)},\n}}\n"
    OUTPUT.write_text(text)


if __name__ == "__main__":
    main()
