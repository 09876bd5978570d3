"""No threshold can make a result wrong. With tiny ones, small programs are tiled, streamed, packed and shared."""

import random

import numpy as np
import pytest
from programs import checked, program

from fusewright.passes.cost import contractions, cpu, fusion, sums

SIZES = (5, 8, 13, 16, 24, 31, 37, 48, 67)
LESS = "less { a = s32[] parameter(0) b = s32[] parameter(1) r = compare(a, b), direction=LT }"


class Rows:
    """Work on the rows and the columns of a batch of matrices. Integers wrap, so every order gives the same sums."""

    def __init__(self, choices):
        self.choices, self.lines, self.parameters = choices, [], 0
        self.batch = [choices.choice([2, 3, 9]) for _ in range(choices.choice([0, 0, 1, 2]))]
        self.values = [self.parameter(choices.choice(SIZES), choices.choice(SIZES))]
        steps = [self.product, self.product, self.less_total, self.less_total, self.masked, self.with_earlier]
        for step in [
            self.product,
            *choices.choices([*steps, self.turned, self.sorted, self.padded, self.flipped], k=choices.randint(1, 5)),
        ]:
            self.values.append(step(*self.values[-1]))
        last = self.values[-1]
        results = [choices.choice([self.product(*last)[0], self.total(*last, choices.randrange(2))])]
        results += [self.total(*value, 0) for value in self.values if choices.random() < 0.15]
        results += [name for name, _, _ in self.values if choices.random() < 0.05]
        self.text = program("\n".join([*self.lines, f"r = tuple({', '.join(results)})"]), LESS)

    def add(self, expression, *dims):
        shape = f"s32{[*self.batch, *dims]}" if dims else ""
        self.lines.append(f"v{len(self.lines)} = {shape} {expression}")
        return (f"v{len(self.lines) - 1}", *dims)

    def axes(self, *last):
        return f"{{{','.join(map(str, [*range(len(self.batch)), *(len(self.batch) + axis for axis in last)]))}}}"

    def parameter(self, rows, columns):
        self.parameters += 1
        return self.add(f"parameter({self.parameters - 1})", rows, columns)

    def product(self, x, rows, depth):
        columns, summed = self.choices.choice(SIZES), self.choices.randrange(2)
        dims = (columns, depth) if summed else (depth, columns)
        if self.batch or self.choices.random() < 0.6:
            y = self.parameter(*dims)[0]
        else:
            values = str(np.random.default_rng(columns).integers(-3, 4, dims).tolist())
            y = self.add(f"constant({values.replace('[', '{').replace(']', '}')})", *dims)[0]
        first, batch = len(self.batch), f"lhs_batch_dims={self.axes()}, rhs_batch_dims={self.axes()}"
        contracted = f"lhs_contracting_dims={{{first + 1}}}, rhs_contracting_dims={{{first + summed}}}"
        return self.add(f"dot({x}, {y}), {batch}, {contracted}", rows, columns)

    def total(self, x, rows, columns, axis):
        combiner = self.choices.choice(["add", "add", "max"])
        return self.add(
            f"reduce({x}, s32[] constant(0)), dimensions={{{len(self.batch) + axis}}}, to_apply={combiner}_s32"
        )[0]

    def less_total(self, x, *dims):
        axis = int(self.choices.random() < 0.85)
        spread = self.add(f"broadcast({self.total(x, *dims, axis)}), dimensions={self.axes(1 - axis)}", *dims)[0]
        return self.add(f"subtract({x}, {spread})", *dims)

    def masked(self, x, *dims):
        row, column = (self.add(f"iota(), iota_dimension={len(self.batch) + n}", *dims)[0] for n in range(2))
        late = self.add(f"compare({row}, {column}), direction=LT")[0]
        return self.add(f"select({late}, {column}, {x})", *dims)

    def with_earlier(self, x, *dims):
        other = self.choices.choice([name for name, *own in self.values if tuple(own) == dims])
        return self.add(f"multiply({x}, {other})", *dims)

    def sorted(self, x, *dims):
        return self.add(f"sort({x}), dimensions={{{len(self.batch) + 1}}}, to_apply=less", *dims)

    def padded(self, x, rows, columns):
        padding = "x".join([*["0_0"] * len(self.batch), "1_6", "0_0"])
        return self.add(f"pad({x}, s32[] constant(1)), padding={padding}", rows + 7, columns)

    def flipped(self, x, *dims):
        """Those rows whose total is negative."""
        spread = self.add(f"broadcast({self.total(x, *dims, 1)}), dimensions={self.axes(0)}", *dims)[0]
        test = self.add(f"compare({spread}, {self.add('broadcast(s32[] constant(0))', *dims)[0]}), direction=LT")[0]
        backwards = self.add(f"reverse({x}), dimensions={{{len(self.batch) + 1}}}", *dims)[0]
        return self.add(f"select({test}, {backwards}, {x})", *dims)

    def turned(self, x, rows, columns):
        return self.add(f"transpose({x}), dimensions={self.axes(1, 0)}", columns, rows)


def check(seed, patch):
    choices = random.Random(seed)
    height = choices.choice([2, 3, 5])
    tiny = {
        "_TILE_BYTES": choices.choice([256, 1024, 4096]),
        "_GOOD_HEIGHT": 2 * height,
        "_FAIR_HEIGHT": height,
        "_LEAST_HEIGHT": height,
        "_SHORTEST_BLOCK": choices.choice([4, 8, 100]),
        "_REREAD": 1000,
        "FEWEST_RUNS": 2,
        "MANY_CORES": choices.choice([2, 4]),
        "SMALL_WORK": choices.choice([0, 0, 1 << 17]),
        "CUT_ELEMENTS": 0,
        "FEW_RESULTS": 2,
    }
    for name, value in tiny.items():
        patch.setattr(fusion, name, value)
    for name in ("LARGE_WORK", "SPREAD_WORK"):
        patch.setattr(cpu, name, 256 * height)
    patch.setattr(cpu, "unswitches", lambda *_: True)
    if seed % 2:
        patch.setattr(sums, "strips_of_one_block", lambda rows, columns, _: min(3, columns))
    width = contractions.tile_width
    patch.setattr(contractions, "panel_width", lambda target, itemsize, rows, *_: width(target, itemsize, rows))
    return checked(Rows(choices).text, cache=False, threads=choices.choice([1, 3]))


@pytest.mark.parametrize("seed", range(25))
def test_values_agree_with_the_interpreter(seed, monkeypatch):
    check(seed, monkeypatch)
