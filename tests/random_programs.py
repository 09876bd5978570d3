"""Random HLO programs whose values stay small whole numbers, so that every order of summing gives the same result."""

import itertools
import math

import numpy as np

from fusewright.ir.graph.dtypes import BY_NAME

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 31, 33, 64, 70]
LARGE_SIZES = [128, 250, 257, 512, 1030, 4096, 40_000]
MOST_ELEMENTS = 400_000


def listed(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


class Array:
    def __init__(self, name, dims):
        self.name, self.dims = name, tuple(dims)
        self.rank, self.size = len(self.dims), math.prod(self.dims)


class Program:
    """`text` and `args`, made by the choices of a `random.Random`."""

    def __init__(self, random):
        self.random = random
        self.dtype = random.choice(["f32", "f32", "f32", "s32", "s32", "f64", "s64", "s16", "s8"])
        self.is_large = random.random() < 0.3
        self.names = (f"v{number}" for number in itertools.count())
        self.computations = []
        for opcode in ("add", "maximum", "minimum"):
            self.scalar_function(opcode, f"{self.dtype}[] {opcode}(a, b)")
        self.scalar_function("second", f"{self.dtype}[] copy(b)")
        self.scalar_function("less", "pred[] compare(a, b), direction=LT")
        self.scalar_function("at_least", "pred[] compare(a, b), direction=GE")
        entry = Body(self, depth=0)
        self.args = []
        for number in range(random.randint(1, 3)):
            dims = self.dims()
            entry.values.append(entry.emit(dims, f"parameter({number})"))
            values = np.random.default_rng(random.getrandbits(16)).integers(-4, 5, dims)
            self.args.append(np.asarray(values, BY_NAME[self.dtype].numpy))
        entry.grow(random.randint(2, 14))
        results = [entry.values[-1], *random.choices(entry.values, k=random.randint(0, 3))]
        self.text = "\n".join([*self.computations, entry.close("ENTRY main", results)])

    def scalar_function(self, name, root):
        parameters = f"a = {self.dtype}[] parameter(0)\n  b = {self.dtype}[] parameter(1)"
        self.computations.append(f"{name} {{\n  {parameters}\n  ROOT r = {root}\n}}")

    def size(self, room=MOST_ELEMENTS):
        sizes = LARGE_SIZES if self.is_large and self.random.random() < 0.5 else SIZES
        return self.random.choice([size for size in sizes if size <= room] or [1])

    def dims(self):
        dims = []
        for _ in range(self.random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])):
            dims.append(self.size((MOST_ELEMENTS if self.is_large else 3000) // math.prod(dims)))
        return dims

    def shape(self, dims, dtype=None):
        return f"{dtype or self.dtype}[{','.join(map(str, dims))}]"


class Body:
    def __init__(self, program, depth):
        self.program, self.random, self.depth = program, program.random, depth
        self.lines, self.values = [], []
        self.counter = None

    def line(self, shape, text):
        name = next(self.program.names)
        self.lines.append(f"  {name} = {shape} {text}")
        return name

    def emit(self, dims, text, dtype=None):
        return Array(self.line(self.program.shape(dims, dtype), text), dims)

    def tuple_shape(self, arrays, *first):
        return f"({', '.join([*first, *(self.program.shape(array.dims) for array in arrays)])})"

    def close(self, title, results, counter=None):
        names = ", ".join([*([counter] if counter else []), *(result.name for result in results)])
        root = f"  ROOT result = {self.tuple_shape(results, *(['s32[]'] if counter else []))} tuple({names})"
        return "\n".join([f"{title} {{", *self.lines, root, "}"])

    def grow(self, steps):
        makers = [self.elementwise] * 5 + [self.reduce, self.update, self.normalize] * 2
        makers += [self.transpose, self.reshape, self.slice, self.reverse, self.broadcast, self.pad, self.concatenate]
        makers += [self.dynamic_slice, self.dot, self.dot, self.convolve, self.window, self.running, self.sort]
        makers += [self.gather, self.scatter, self.pool_gradient] + [self.loop, self.conditional] * (self.depth < 2)
        for _ in range(steps):
            if made := self.random.choice(makers)(self.pick()):
                self.values.append(made)

    def pick(self):
        return self.values[-1] if self.random.random() < 0.5 else self.random.choice(self.values)

    def scalar(self, value, dtype=None):
        return self.emit((), f"constant({value})", dtype)

    def full(self, dims, value):
        return self.emit(dims, f"broadcast({self.scalar(value).name}), dimensions={{}}")

    def small(self, x):
        return self.emit(x.dims, f"remainder({x.name}, {self.full(x.dims, 7).name})")

    def fit(self, x, dims):
        """Something of that shape, made from x."""
        size = math.prod(dims)
        if x.dims == tuple(dims):
            return x
        if x.rank == len(dims) and all(have >= want for have, want in zip(x.dims, dims)):
            starts = [self.random.randint(0, have - want) for have, want in zip(x.dims, dims)]
            bounds = listed(f"[{start}:{start + want}]" for start, want in zip(starts, dims))
            return self.emit(dims, f"slice({x.name}), slice={bounds}")
        copies = -(-size // x.size)
        x = self.emit((copies, *x.dims), f"broadcast({x.name}), dimensions={listed(range(1, x.rank + 1))}")
        x = self.emit((x.size,), f"reshape({x.name})")
        x = self.emit((size,), f"slice({x.name}), slice={{[0:{size}]}}")
        return self.emit(dims, f"reshape({x.name})")

    def other(self, dims):
        alike = [value for value in self.values if value.dims == tuple(dims)]
        if dims and self.random.random() < 0.1:
            return self.small(self.emit(dims, f"iota(), iota_dimension={self.random.randrange(len(dims))}"))
        return self.random.choice(alike) if alike and self.random.random() < 0.8 else self.fit(self.pick(), dims)

    def start(self):
        kind = self.random.random()
        if self.counter and kind < 0.5:
            return self.counter
        return self.scalar(self.random.randint(-1, 4), "s32").name if kind < 0.75 else self.integers(()).name

    def integers(self, dims):
        return self.emit(dims, f"convert({self.fit(self.pick(), dims).name})", "s32")

    def elementwise(self, x):
        opcode = self.random.choice(["add", "subtract", "multiply", "maximum", "minimum", "select", "negate"])
        if opcode == "negate":
            return self.emit(x.dims, f"negate({x.name})")
        y = self.other(x.dims)
        if opcode == "select":
            less = self.emit(x.dims, f"compare({x.name}, {y.name}), direction=LT", "pred")
            return self.emit(x.dims, f"select({less.name}, {self.other(x.dims).name}, {x.name})")
        made = self.emit(x.dims, f"{opcode}({x.name}, {y.name})")
        if opcode in ("maximum", "minimum"):
            return made
        return self.emit(x.dims, f"clamp({self.scalar(-6).name}, {made.name}, {self.scalar(6).name})")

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
        opcode = self.random.choice(["add", "add", "maximum", "minimum"])
        return opcode, self.scalar({"add": 0, "maximum": -100, "minimum": 100}[opcode]).name

    def reduce(self, x, axes=None):
        axes = self.some_axes(x) if axes is None else axes
        opcode, init = self.combiner()
        init = self.other(()).name if self.random.random() < 0.2 else init
        dims = [size for axis, size in enumerate(x.dims) if axis not in axes]
        return self.small(self.emit(dims, f"reduce({x.name}, {init}), dimensions={listed(axes)}, to_apply={opcode}"))

    def normalize(self, x):
        axes = [x.rank - 1] if x.rank and self.random.random() < 0.7 else self.some_axes(x)
        self.values.append(total := self.reduce(x, axes))
        kept = listed(axis for axis in range(x.rank) if axis not in axes)
        spread = self.emit(x.dims, f"broadcast({total.name}), dimensions={kept}")
        return self.small(self.emit(x.dims, f"subtract({x.name}, {spread.name})"))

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
        return self.small(
            self.emit(x.dims, f"select-and-scatter({operands}), window={window}, select=at_least, scatter=add")
        )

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
            return self.emit(x.dims, f"sort({x.name}), dimensions={{{self.random.randrange(x.rank)}}}, to_apply=less")
        dims = [*x.dims[:-1], self.random.randint(1, min(x.dims[-1], 9))]
        x = self.emit(x.dims, f"add({x.name}, {self.full(x.dims, 0).name})")  # top-k tells the zeros apart
        shapes = f"({self.program.shape(dims)}, {self.program.shape(dims, 's32')})"
        both = self.line(shapes, f"topk({x.name}), k={dims[-1]}, largest={self.random.choice(['true', 'false'])}")
        positions = self.emit(dims, f"get-tuple-element({both}), index=1", "s32")
        return self.small(self.emit(dims, f"convert({positions.name})"))

    def rows(self, x):
        """An axis of x, indices into it, and the shape of the rows that they name."""
        axis = self.random.randrange(x.rank)
        count = self.program.size(MOST_ELEMENTS * x.dims[axis] // x.size)
        return axis, self.integers((count,)), [*x.dims[:axis], count, *x.dims[axis + 1 :]]

    def gather(self, x):
        if not x.rank:
            return None
        axis, indices, dims = self.rows(x)
        attrs = f"offset_dims={listed(n for n in range(x.rank) if n != axis)}, collapsed_slice_dims={{{axis}}}, "
        sizes = listed(1 if n == axis else size for n, size in enumerate(x.dims))
        attrs += f"start_index_map={{{axis}}}, index_vector_dim=1, slice_sizes={sizes}"
        return self.emit(dims, f"gather({x.name}, {indices.name}), {attrs}")

    def scatter(self, x):
        if not x.rank:
            return None
        axis, indices, dims = self.rows(x)
        opcode = self.random.choice(["add", "maximum", *["second"] * (indices.size == 1)])
        attrs = f"update_window_dims={listed(n for n in range(x.rank) if n != axis)}, inserted_window_dims={{{axis}}}, "
        attrs += f"scatter_dims_to_operand_dims={{{axis}}}, index_vector_dim=1, to_apply={opcode}"
        return self.small(self.emit(x.dims, f"scatter({x.name}, {indices.name}, {self.other(dims).name}), {attrs}"))

    def inner(self, state, has_counter):
        """A computation from the state to another of its shape, which often passes values on or moves them."""
        body, name = Body(self.program, self.depth + 1), next(self.program.names)
        parameter = body.line(self.tuple_shape(state, *["s32[]"] * has_counter), "parameter(0)")
        for index, old in enumerate(state, has_counter):
            body.values.append(body.emit(old.dims, f"get-tuple-element({parameter}), index={index}"))
        given, following = list(body.values), None
        if has_counter:
            body.counter = body.line("s32[]", f"get-tuple-element({parameter}), index=0")
            following = body.line("s32[]", f"add({body.counter}, {body.scalar(1, 's32').name})")
        body.grow(self.random.randint(0, 4))
        changes = [lambda old: old, body.update, body.update, body.elementwise, lambda old: body.other(old.dims)]
        changes += [lambda old: body.fit(body.values[-1], old.dims)]
        self.program.computations.append(
            body.close(name, [self.random.choice(changes)(old) for old in given], following)
        )
        return name

    def unpack(self, whole, state, first):
        parts = [self.emit(old.dims, f"get-tuple-element({whole}), index={n}") for n, old in enumerate(state, first)]
        self.values += parts[1:]
        return parts[0]

    def state(self, x):
        return [
            x,
            *(self.random.choice([x, self.pick(), self.other(x.dims)]) for _ in range(self.random.randint(0, 2))),
        ]

    def loop(self, x):
        state = self.state(x)
        shape, test = self.tuple_shape(state, "s32[]"), next(self.program.names)
        self.program.computations.append(
            f"{test} {{\n  s = {shape} parameter(0)\n  i = s32[] get-tuple-element(s), index=0\n"
            f"  n = s32[] constant({self.random.randint(0, 3)})\n  ROOT r = pred[] compare(i, n), direction=LT\n}}"
        )
        start = self.line(shape, f"tuple({self.scalar(0, 's32').name}, {', '.join(value.name for value in state)})")
        return self.unpack(
            self.line(shape, f"while({start}), condition={test}, body={self.inner(state, True)}"), state, 1
        )

    def conditional(self, x):
        state = self.state(x)
        given = self.line(self.tuple_shape(state), f"tuple({', '.join(value.name for value in state)})")
        cases = [self.inner(state, False) for _ in range(self.random.randint(1, 3))]
        operands = ", ".join([self.start(), *[given] * len(cases)])
        whole = self.line(self.tuple_shape(state), f"conditional({operands}), branch_computations={listed(cases)}")
        return self.unpack(whole, state, 0)
