"""Random HLO programs whose values stay small whole numbers, so that every order of summing gives the same result."""

import itertools
import math

import numpy as np
from programs import arg_extremum

from fusewright.ir.graph.dtypes import BY_NAME
from random_programs.control import Body
from random_programs.values import LARGE_SIZES, MOST_ELEMENTS, SIZES, WIDE

_SCALAR_FUNCTIONS = {
    "second": "{t}[] copy(b)",
    "less": "pred[] compare(a, b), direction=LT",
    "at_least": "pred[] compare(a, b), direction=GE",
}


class Program:
    """`text` and `args`, made by the choices of a `random.Random`."""

    def __init__(self, random, large=0.3):
        self.random = random
        self.dtype = random.choice(WIDE)
        self.is_large = random.random() < large
        self.is_mixed = random.random() < 0.5  # it has other types too
        self.regions_left = random.choice([0, 3, 6, 10])  # loops, branches and functions
        self.names = (f"v{number}" for number in itertools.count())
        self.computations = {}
        entry = Body(self, depth=0)
        self.args = []
        for number in range(random.randint(1, 3)):
            dims = self.dims()
            entry.values.append(entry.emit(dims, f"parameter({number})"))
            values = np.random.default_rng(random.getrandbits(16)).integers(-4, 5, dims)
            self.args.append(np.asarray(values, BY_NAME[self.dtype].numpy))
        entry.grow(random.randint(2, 14))
        results = [entry.values[-1], *random.choices(entry.values, k=random.randint(0, 3 + len(entry.values) // 2))]
        entry.close(entry.tuple_of(results), "ENTRY ")
        self.text = "\n".join(self.computations.values())

    def scalar_function(self, opcode, dtype):
        name, root = f"{opcode}_{dtype}", _SCALAR_FUNCTIONS.get(opcode, f"{{t}}[] {opcode}(a, b)").format(t=dtype)
        parameters = f"a = {dtype}[] parameter(0)\n  b = {dtype}[] parameter(1)"
        self.computations.setdefault(name, f"{name} {{\n  {parameters}\n  ROOT r = {root}\n}}")
        return name

    def arg_extremum(self, dtype, index, direction):
        name = f"pick_{dtype}_{index}_{direction}"
        self.computations.setdefault(name, arg_extremum(dtype, direction, index, name))
        return name

    def size(self, room=MOST_ELEMENTS):
        sizes = LARGE_SIZES if self.is_large and self.random.random() < 0.5 else SIZES
        return self.random.choice([size for size in sizes if size <= room] or [1])

    def dims(self):
        dims = []
        for _ in range(self.random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])):
            dims.append(self.size((MOST_ELEMENTS if self.is_large else 3000) // math.prod(dims)))
        return (
            [self.random.choice([33, 70]), *dims[:1], 8]
            if self.random.random() < 0.15 and math.prod(dims) < 99
            else dims
        )
