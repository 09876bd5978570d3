"""The ops on arrays. Each makes a value of the current `dtype`, between -6 and 6, from an `x` of that type."""

import math
from typing import NamedTuple

from random_programs.values import (
    COMPLEX,
    LARGE_SIZES,
    MOST_ELEMENTS,
    NARROW_FLOATS,
    SIZES,
    UNSIGNED,
    WIDE,
    Array,
    listed,
    shape_of,
    tuple_shape,
)


class Tuple(NamedTuple):
    name: str
    shape: str


class ArrayOps:
    def __init__(self, program):
        self.program, self.random, self.dtype = program, program.random, program.dtype
        self.lines, self.values = [], []
        self.counter = None

    def line(self, shape, text):
        name = next(self.program.names)
        self.lines.append(f"  {name} = {shape} {text}")
        return name

    def emit(self, dims, text, dtype=None):
        dtype = dtype or self.dtype
        return Array(self.line(shape_of(dims, dtype), text), dims, dtype)

    def tuple_of(self, arrays):
        shape = tuple_shape(x.shape for x in arrays)
        return Tuple(self.line(shape, f"tuple({', '.join(x.name for x in arrays)})"), shape)

    def element(self, whole, index, like):
        return self.emit(like.dims, f"get-tuple-element({whole}), index={index}", like.dtype)

    def unpack(self, whole, likes, first=0):
        *parts, last = (self.element(whole, index, like) for index, like in enumerate(likes, first))
        self.values += parts
        return last

    def close(self, root, prefix=""):
        """The name of the computation."""
        name = next(self.program.names)
        lines = [f"  ROOT{line[1:]}" if line.startswith(f"  {root.name} =") else line for line in self.lines]
        self.program.computations[name] = "\n".join([f"{prefix}{name} {{", *lines, "}"])
        return name

    def function_named(self, opcode):
        return self.program.scalar_function(opcode, self.dtype)

    def pick(self, dtype=None):
        return self.convert(self.values[-1] if self.random.random() < 0.5 else self.random.choice(self.values), dtype)

    def convert(self, x, dtype=None):
        dtype = dtype or self.dtype
        if x.dtype == dtype:
            return x
        if x.dtype in COMPLEX and dtype not in COMPLEX:
            part = self.random.choice(["real", "imag"])
            return self.convert(self.emit(x.dims, f"{part}({x.name})", COMPLEX[x.dtype]), dtype)
        if dtype in COMPLEX and x.dtype not in COMPLEX:
            real = self.convert(x, COMPLEX[dtype])
            imag = self.emit(x.dims, f"abs({real.name})", real.dtype)
            return self.emit(x.dims, f"complex({real.name}, {imag.name})", dtype)
        if dtype in UNSIGNED and x.dtype not in ("pred", *UNSIGNED):
            x = self.emit(x.dims, f"abs({x.name})", x.dtype)
        return self.emit(x.dims, f"convert({x.name})", dtype)

    def scalar(self, value, dtype=None):
        dtype = dtype or self.dtype
        value = max(value, 0) if dtype in ("pred", *UNSIGNED) else value
        text = str(bool(value)).lower() if dtype == "pred" else f"({value}, 0)" if dtype in COMPLEX else value
        return self.emit((), f"constant({text})", dtype)

    def full(self, dims, value, dtype=None):
        return self.emit(dims, f"broadcast({self.scalar(value, dtype).name}), dimensions={{}}", dtype)

    def compare(self, x, y, direction):
        return self.emit(x.dims, f"compare({x.name}, {y.name}), direction={direction}", "pred")

    def select(self, taken, x, y):
        return self.emit(x.dims, f"select({taken.name}, {x.name}, {y.name})")

    def small(self, x):
        if x.dtype in COMPLEX:
            parts = (self.emit(x.dims, f"{part}({x.name})", COMPLEX[x.dtype]) for part in ("real", "imag"))
            return self.emit(x.dims, f"complex({', '.join(self.small(part).name for part in parts)})", x.dtype)
        if x.dtype == "pred":
            return x
        return self.emit(x.dims, f"remainder({x.name}, {self.full(x.dims, 7, x.dtype).name})", x.dtype)

    def fit(self, x, dims):
        """Something of that shape, made from x."""
        size = math.prod(dims)
        if x.dims == tuple(dims):
            return x
        if x.rank == len(dims) and all(have >= want for have, want in zip(x.dims, dims)):
            starts = [self.random.randint(0, have - want) for have, want in zip(x.dims, dims)]
            bounds = listed(f"[{start}:{start + want}]" for start, want in zip(starts, dims))
            return self.emit(dims, f"slice({x.name}), slice={bounds}", x.dtype)
        copies = -(-size // x.size)
        x = self.emit((copies, *x.dims), f"broadcast({x.name}), dimensions={listed(range(1, x.rank + 1))}", x.dtype)
        x = self.emit((x.size,), f"reshape({x.name})", x.dtype)
        x = self.emit((size,), f"slice({x.name}), slice={{[0:{size}]}}", x.dtype)
        return self.emit(dims, f"reshape({x.name})", x.dtype)

    def other(self, dims):
        alike = [value for value in self.values if value.dims == tuple(dims)]
        if dims and self.random.random() < 0.1:
            dtype = self.dtype if self.dtype in WIDE else "s32"
            iota = self.emit(dims, f"iota(), iota_dimension={self.random.randrange(len(dims))}", dtype)
            return self.convert(self.small(iota))
        if len(dims) > 1 and self.random.random() < 0.05:
            axis = self.random.randrange(len(dims))
            return self.emit(dims, f"broadcast({self.other([dims[axis]]).name}), dimensions={{{axis}}}")
        if alike and self.random.random() < 0.8:
            return self.convert(self.random.choice(alike))
        return self.fit(self.pick(), dims)

    def start(self):
        kind = self.random.random()
        if self.counter and kind < 0.5:
            return self.counter
        return self.scalar(self.random.randint(-1, 4), "s32").name if kind < 0.75 else self.integers(()).name

    def integers(self, dims):
        return self.fit(self.pick("s32"), dims)

    def elementwise(self, x):
        y = self.other(x.dims)
        if self.random.random() < 0.15:
            return self.select(self.compare(x, y, "NE" if x.dtype in COMPLEX else "LT"), self.other(x.dims), x)
        if x.dtype == "pred":
            return self.emit(x.dims, f"{self.random.choice(['and', 'or', 'xor'])}({x.name}, {y.name})")
        opcode = self.random.choice(["add", "subtract", "multiply", "maximum", "minimum", "negate"])
        made = self.emit(x.dims, f"negate({x.name})" if opcode == "negate" else f"{opcode}({x.name}, {y.name})")
        if opcode in ("maximum", "minimum") or (opcode == "negate" and x.dtype not in UNSIGNED):
            return made
        if x.dtype in COMPLEX:
            return self.small(made)
        return self.emit(x.dims, f"clamp({self.scalar(-6).name}, {made.name}, {self.scalar(6).name})")

    def choose(self, x):
        """Between two short formulas, by a condition that whole rows may share."""
        axes = sorted(self.random.sample(range(x.rank), self.random.randint(0, x.rank)))
        taken = self.fit(self.pick("pred"), [x.dims[axis] for axis in axes])
        taken = self.emit(x.dims, f"broadcast({taken.name}), dimensions={listed(axes)}", "pred")
        sides = [self.elementwise(self.elementwise(y)) for y in (x, self.other(x.dims))]
        chosen = self.select(taken, *sides)
        return self.select(taken, self.elementwise(sides[0]), chosen) if self.random.random() < 0.3 else chosen

    def pick_from_parts(self, x):
        joined = self.concatenate(x)
        return joined and self.random.choice([self.gather, self.dynamic_slice])(joined)

    def trace(self, x):
        """Of a product, as often as not."""
        x = (self.random.random() < 0.5 and self.dot(x)) or x
        if x.rank < 2:
            return None
        axes = self.random.sample(range(x.rank), 2)
        places = (self.emit(x.dims, f"iota(), iota_dimension={axis}", "s32") for axis in axes)
        diagonal = self.select(self.compare(*places, "EQ"), x, self.full(x.dims, 0))
        return self.reduce(diagonal, sorted(axes[: self.random.randint(1, 2)]))

    def transpose(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        return self.emit([x.dims[axis] for axis in order], f"transpose({x.name}), dimensions={listed(order)}")

    def reshape(self, x):
        dims, left = [], x.size
        for _ in range(self.random.randint(0, 3)):
            dims.append(self.random.choice([size for size in SIZES + LARGE_SIZES if left % size == 0]))
            left //= dims[-1]
        dims.insert(self.random.randint(0, len(dims)), left)
        return self.emit(dims, f"reshape({x.name})")

    def slice(self, x):
        ranges = []
        for size in x.dims:
            start = self.random.randint(0, min(2, size - 1))
            ranges.append(
                range(start, max(start + 1, size - self.random.randint(0, 2)), self.random.choice([1, 1, 2, 5]))
            )
        bounds = listed(f"[{r.start}:{r.stop}:{r.step}]" for r in ranges)
        return self.emit([len(r) for r in ranges], f"slice({x.name}), slice={bounds}")

    def some_axes(self, x):
        return sorted(self.random.sample(range(x.rank), self.random.randint(min(1, x.rank), x.rank)))

    def reverse(self, x):
        return self.emit(x.dims, f"reverse({x.name}), dimensions={listed(self.some_axes(x))}")

    def broadcast(self, x):
        at = self.random.randint(0, x.rank)
        dims = [*x.dims[:at], self.program.size(MOST_ELEMENTS // x.size), *x.dims[at:]]
        kept = listed(axis for axis in range(x.rank + 1) if axis != at)
        return self.emit(dims, f"broadcast({x.name}), dimensions={kept}") if x.rank < 5 else None

    def pad(self, x):
        pads = [(self.random.randint(-1, 2), self.random.randint(0, 2), self.random.choice([0, 0, 1])) for _ in x.dims]
        dims = [low + high + size + (size - 1) * interior for size, (low, high, interior) in zip(x.dims, pads)]
        if not x.rank or not 0 < math.prod(dims) <= MOST_ELEMENTS:
            return None
        padding = "x".join("_".join(map(str, pad)) for pad in pads)
        return self.emit(dims, f"pad({x.name}, {self.other(()).name}), padding={padding}")

    def concatenate(self, x):
        if not x.rank or x.size * 3 > MOST_ELEMENTS:
            return None
        axis, parts = self.random.randrange(x.rank), [x]
        for _ in range(self.random.choice([1, 1, 2, 5])):
            size = self.random.choice([1, min(2, x.dims[axis]), x.dims[axis]])
            parts.insert(self.random.randint(0, len(parts)), self.other([*x.dims[:axis], size, *x.dims[axis + 1 :]]))
        dims = [*x.dims[:axis], sum(part.dims[axis] for part in parts), *x.dims[axis + 1 :]]
        return self.emit(dims, f"concatenate({', '.join(part.name for part in parts)}), dimensions={{{axis}}}")

    def part_of(self, x):
        return [self.random.choice([1, size, size, max(1, size - 2), -(-size // 2)]) for size in x.dims]

    def dynamic_slice(self, x):
        sizes, operands = self.part_of(x), ", ".join([x.name, *(self.start() for _ in x.dims)])
        return self.emit(sizes, f"dynamic-slice({operands}), dynamic_slice_sizes={listed(sizes)}")

    def update(self, x):
        starts, sizes = [self.start() for _ in x.dims], self.part_of(x)
        if self.random.random() < 0.3:
            old = f"dynamic-slice({', '.join([x.name, *starts])}), dynamic_slice_sizes={listed(sizes)}"
            new = self.elementwise(self.emit(sizes, old))
        else:
            new = self.fit(self.random.choice([x, self.pick()]), sizes)
        return self.emit(x.dims, f"dynamic-update-slice({', '.join([x.name, new.name, *starts])})")

    def combiner(self):
        """A sum of narrow floats would round, and so depend on its order."""
        opcodes = ["maximum", "minimum", *["add"] * 2 * (self.dtype not in NARROW_FLOATS)]
        opcode = self.random.choice(
            ["or", "and"] if self.dtype == "pred" else ["add"] if self.dtype in COMPLEX else opcodes
        )
        return self.function_named(opcode), self.scalar({"maximum": -6, "minimum": 6, "and": 1}.get(opcode, 0)).name

    def reduce(self, x, axes=None):
        axes = self.some_axes(x) if axes is None else axes
        opcode, init = self.combiner()
        init = self.other(()).name if self.random.random() < 0.2 else init
        dims = [size for axis, size in enumerate(x.dims) if axis not in axes]
        return self.small(self.emit(dims, f"reduce({x.name}, {init}), dimensions={listed(axes)}, to_apply={opcode}"))

    def count(self, x):
        """A sum in more bits than its terms have."""
        axes, terms = self.some_axes(x), self.convert(self.convert(x, self.random.choice(["pred", "u8", "s16"])), "s64")
        dims = [size for axis, size in enumerate(x.dims) if axis not in axes]
        attrs = f"dimensions={listed(axes)}, to_apply={self.program.scalar_function('add', 's64')}"
        return self.convert(
            self.small(self.emit(dims, f"reduce({terms.name}, {self.scalar(0, 's64').name}), {attrs}", "s64"))
        )

    def position_of_best(self, x):
        if not x.rank or x.dtype in COMPLEX:
            return None
        axis, index = self.random.randrange(x.rank), self.random.choice(["s32", "s64"])
        dims, positions = x.dims[:axis] + x.dims[axis + 1 :], self.emit(x.dims, f"iota(), iota_dimension={axis}", index)
        combiner = self.program.arg_extremum(x.dtype, index, self.random.choice(["LT", "GT"]))
        operands = ", ".join(each.name for each in (x, positions, self.scalar(1), self.scalar(0, index)))
        shapes = tuple_shape([shape_of(dims, x.dtype), shape_of(dims, index)])
        both = self.line(shapes, f"reduce({operands}), dimensions={{{axis}}}, to_apply={combiner}")
        return self.convert(self.small(self.emit(dims, f"get-tuple-element({both}), index=1", index)))

    def normalize(self, x):
        axes = [x.rank - 1] if x.rank and self.random.random() < 0.7 else self.some_axes(x)
        self.values.append(total := self.reduce(x, axes))
        kept = listed(axis for axis in range(x.rank) if axis not in axes)
        spread = self.emit(x.dims, f"broadcast({total.name}), dimensions={kept}")
        return self.small(self.emit(x.dims, f"{'xor' if x.dtype == 'pred' else 'subtract'}({x.name}, {spread.name})"))

    def dot(self, x):
        axes = self.random.sample(range(x.rank), x.rank)
        summed, batch = axes[: self.random.choice([1, 1, 1, 2, 0])], axes[2 : self.random.choice([2, 3])]
        free = [size for axis, size in enumerate(x.dims) if axis not in summed + batch]
        shared = [x.dims[axis] for axis in batch + summed]
        room = MOST_ELEMENTS // max(math.prod(shared), x.size // math.prod(x.dims[axis] for axis in summed))
        parts = [*shared, self.program.size(min(room, 30_000_000 // x.size))]
        order = self.random.sample(range(len(parts)), len(parts))
        y = self.other([parts[n] for n in order])
        theirs = [order.index(n) for n in range(len(shared))]
        attrs = f"lhs_batch_dims={listed(batch)}, rhs_batch_dims={listed(theirs[: len(batch)])}, "
        attrs += f"lhs_contracting_dims={listed(summed)}, rhs_contracting_dims={listed(theirs[len(batch) :])}"
        return self.small(self.emit([*shared[: len(batch)], *free, parts[-1]], f"dot({x.name}, {y.name}), {attrs}"))

    def windows(self, dims, dilates=True):
        """The text of a window over these dims, its sizes, and how many fit."""
        choose, rows = self.random.choice, []
        for size in dims:
            base, spread = (choose([1, 1, 1, 2]) if dilates else 1 for _ in range(2))
            low, high, stride = choose([0, 0, 1]), choose([0, 0, 1]), choose([1, 1, 2])
            padded = (size - 1) * base + 1 + low + high
            taps = min(choose([1, 2, 3]), (padded - 1) // spread + 1)
            rows.append((taps, stride, f"{low}_{high}", base, spread, (padded - (taps - 1) * spread - 1) // stride + 1))
        *fields, counts = zip(*rows)
        names = ("size", "stride", "pad", "lhs_dilate", "rhs_dilate")
        return "{" + " ".join(f"{n}={'x'.join(map(str, f))}" for n, f in zip(names, fields)) + "}", fields[0], counts

    def convolve(self, x):
        if x.rank < 3 or x.rank > 4:
            return None
        spatial = "01"[: x.rank - 2]
        given, weights, made = ("".join(self.random.sample(labels + spatial, x.rank)) for labels in ("bf", "io", "bf"))
        if self.random.random() < 0.4:  # with the features last, a CPU reads through the padding
            given, weights, made = f"b{spatial}f", f"{spatial}io", f"b{spatial}f"
        sizes = dict(zip(given, x.dims))
        window, taps, counts = self.windows([sizes[label] for label in spatial])
        groups = self.random.choice([1, 1, sizes["f"], math.gcd(2, sizes["f"])])
        features = groups * self.random.choice([1, 3, 16, 20])
        kernel = {"i": sizes["f"] // groups, "o": features, **dict(zip(spatial, taps))}
        result = {"b": sizes["b"], "f": features, **dict(zip(spatial, counts))}
        if max(math.prod(result.values()), math.prod(kernel.values()), groups * 1000) > MOST_ELEMENTS:
            return None
        y = self.other([kernel[label] for label in weights])
        attrs = f"window={window}, dim_labels={given}_{weights}->{made}, feature_group_count={groups}"
        return self.small(self.emit([result[label] for label in made], f"convolution({x.name}, {y.name}), {attrs}"))

    def window(self, x):
        if not 0 < x.rank < 4 or x.size * 8 > MOST_ELEMENTS:
            return None
        (window, _, counts), (opcode, init) = self.windows(x.dims), self.combiner()
        return self.small(self.emit(counts, f"reduce-window({x.name}, {init}), window={window}, to_apply={opcode}"))

    def pool_gradient(self, x):
        if not 0 < x.rank < 4 or x.size > 5000:
            return None
        window, _, counts = self.windows(x.dims, dilates=False)
        operands = f"{x.name}, {self.other(counts).name}, {self.scalar(0).name}"
        functions = f"select={self.function_named('at_least')}, scatter={self.function_named('add')}"
        return self.small(self.emit(x.dims, f"select-and-scatter({operands}), window={window}, {functions}"))

    def running(self, x):
        if not x.rank:
            return None
        axis, (opcode, init) = self.random.randrange(x.rank), self.combiner()
        sizes = [size if n == axis else 1 for n, size in enumerate(x.dims)]
        pad = self.random.choice(["{}_0", "0_{}"])
        window = f"{{size={'x'.join(map(str, sizes))} pad={'x'.join(pad.format(size - 1) for size in sizes)}}}"
        return self.small(self.emit(x.dims, f"reduce-window({x.name}, {init}), window={window}, to_apply={opcode}"))

    def sort(self, x):
        if not x.rank or x.size > 50_000:
            return None
        if self.random.random() < 0.5:
            axis, less = self.random.randrange(x.rank), self.function_named("less")
            return self.emit(x.dims, f"sort({x.name}), dimensions={{{axis}}}, to_apply={less}")
        dims = [*x.dims[:-1], self.random.randint(1, min(x.dims[-1], 9))]
        x = self.emit(x.dims, f"add({x.name}, {self.full(x.dims, 0).name})")  # top-k tells the zeros apart
        shapes = tuple_shape([shape_of(dims, x.dtype), shape_of(dims, "s32")])
        both = self.line(shapes, f"topk({x.name}), k={dims[-1]}, largest={self.random.choice(['true', 'false'])}")
        positions = self.emit(dims, f"get-tuple-element({both}), index=1", "s32")
        return self.convert(self.small(positions))

    def rows(self, x):
        """An axis of x, indices into it, and the shape of the rows that they name."""
        axis = self.random.randrange(x.rank)
        count = self.program.size(MOST_ELEMENTS * x.dims[axis] // x.size)
        dims = [*x.dims[:axis], count, *x.dims[axis + 1 :]]
        if self.random.random() < 0.7:
            return axis, self.integers((count,)), dims, False
        step = self.random.choice([1, 1, 2, 3, -1])
        first = self.full((count,), self.random.randrange(3) if step > 0 else x.dims[axis] - 1, "s32")
        iota = self.emit((count,), "iota(), iota_dimension=0", "s32")
        steps = self.emit((count,), f"multiply({iota.name}, {self.full((count,), step, 's32').name})", "s32")
        return axis, self.emit((count,), f"add({first.name}, {steps.name})", "s32"), dims, True

    def gather(self, x):
        if not x.rank:
            return None
        axis, indices, dims, _ = self.rows(x)
        attrs = f"offset_dims={listed(n for n in range(x.rank) if n != axis)}, collapsed_slice_dims={{{axis}}}, "
        sizes = listed(1 if n == axis else size for n, size in enumerate(x.dims))
        attrs += f"start_index_map={{{axis}}}, index_vector_dim=1, slice_sizes={sizes}"
        return self.emit(dims, f"gather({x.name}, {indices.name}), {attrs}")

    def scatter(self, x):
        if not x.rank:
            return None
        axis, indices, dims, are_unique = self.rows(x)
        may_set = are_unique or indices.size == 1
        opcode = self.function_named("second") if may_set and self.random.random() < 0.4 else self.combiner()[0]
        attrs = f"update_window_dims={listed(n for n in range(x.rank) if n != axis)}, inserted_window_dims={{{axis}}}, "
        attrs += f"scatter_dims_to_operand_dims={{{axis}}}, index_vector_dim=1, to_apply={opcode}"
        attrs += ", unique_indices=true" * are_unique
        return self.small(self.emit(x.dims, f"scatter({x.name}, {indices.name}, {self.other(dims).name}), {attrs}"))
