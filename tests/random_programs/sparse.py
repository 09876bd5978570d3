"""Arrays that differ from another, or from zeros, at a few places."""

from random_programs.arrays import ArrayOps
from random_programs.values import COMPLEX, NARROW_FLOATS, listed


class Sparse(ArrayOps):
    def add(self, x, y, opcode="add"):
        return self.emit(x.dims, f"{opcode}({x.name}, {y.name})")

    def window_of(self, x, starts, sizes):
        return self.emit(sizes, f"dynamic-slice({', '.join([x.name, *starts])}), dynamic_slice_sizes={listed(sizes)}")

    def few(self, x):
        sizes = [self.random.choice([1, min(2, size), size]) for size in x.dims]
        sizes[x.dims.index(max(x.dims))] = self.random.randint(1, min(2, max(x.dims)))
        return sizes

    def touch(self, x, others=()):
        """x, changed at a few places, perhaps by what it or one of the `others` holds at some."""
        sizes, starts = self.few(x), [self.start() for _ in x.dims]
        if self.random.random() < 0.35:
            return self.touch_rows(x)
        old, new = self.window_of(x, starts, sizes), self.other(sizes)
        if self.random.random() < 0.4:
            new = self.window_of(self.random.choice([x, *others]), [self.start() for _ in x.dims], sizes)
        if x.dtype != "pred" and x.dtype not in NARROW_FLOATS and self.random.random() < 0.6:
            new = self.add(old, self.random.choice([new, new, old]), self.random.choice(["add", "add", "subtract"]))
        if self.random.random() < 0.3:
            new = self.select(self.fit(self.pick("pred"), sizes), new, old)
        return self.emit(x.dims, f"dynamic-update-slice({', '.join([x.name, new.name, *starts])})")

    def touch_rows(self, x):
        """Some rows, or as under `vmap` one row for each of a batch."""
        axis = x.dims.index(max(x.dims))
        batch = [n for n in range(x.rank) if n != axis][: self.random.randint(0, 1)]
        count = x.dims[batch[0]] if batch else self.random.choice([1, 2, 3, 5])
        window = [size for n, size in enumerate(x.dims) if n != axis and n not in batch]
        attrs = f"update_window_dims={listed(range(1, 1 + len(window)))}, inserted_window_dims={{{axis}}}, "
        attrs += f"input_batching_dims={listed(batch)}, scatter_indices_batching_dims={listed([0] * len(batch))}, "
        sets = (batch or count == 1) and self.random.random() < 0.5
        attrs += f"to_apply={self.function_named('second') if sets else self.combiner()[0]}, "
        attrs += f"scatter_dims_to_operand_dims={{{axis}}}, index_vector_dim=1"
        operands = f"{x.name}, {self.integers((count,)).name}, {self.other([count, *window]).name}"
        return self.emit(x.dims, f"scatter({operands}), {attrs}")

    def touches(self, x, most=2):
        arrays = [x]
        for _ in range(self.random.randint(0, most)):
            arrays.append(self.touch(arrays[-1], arrays))
        return arrays[-1]

    def sparse_choice(self, x):
        if not x.rank:
            return None
        chosen = self.touches(x)
        for _ in range(self.random.randint(1, 2)):
            sides = self.random.sample([chosen, self.touches(x)], 2)
            axes = self.random.sample(range(x.rank), self.random.randint(0, 1))
            taken = self.fit(self.convert(self.random.choice([chosen, self.pick()]), "pred"), [x.dims[n] for n in axes])
            chosen = self.select(
                self.emit(x.dims, f"broadcast({taken.name}), dimensions={listed(axes)}", "pred"), *sides
            )
        return self.small(chosen)

    def sparse_term(self, x):
        term, kind = self.touches(self.full(x.dims, 0), 3), self.random.random()
        if kind < 0.2 and x.dtype not in COMPLEX:
            return self.add(term, self.full(x.dims, 2), "multiply")
        if kind < 0.3:
            sizes = self.few(x)
            padding = "x".join(f"{(whole - size) // 2}_{-((size - whole) // 2)}" for whole, size in zip(x.dims, sizes))
            return self.emit(x.dims, f"pad({self.other(sizes).name}, {self.scalar(0).name}), padding={padding}")
        return self.add(term, self.sparse_term(x)) if kind < 0.5 else term

    def sparse_sum(self, x):
        if not x.rank or x.dtype in ("pred", *NARROW_FLOATS):
            return None
        term = self.sparse_term(x)
        if self.random.random() < 0.1:
            self.values.append(self.small(term))
        return self.small(
            self.add(x, term, "subtract") if self.random.random() < 0.2 else self.add(*self.random.sample([x, term], 2))
        )

    def stale_read(self, x):
        """Of the old array, at a place that the new one gives."""
        if not x.rank:
            return None
        new, sizes = self.touches(x), self.few(x)
        place = self.convert(self.fit(self.window_of(new, [self.start() for _ in x.dims], [1] * x.rank), ()), "s32")
        old = self.window_of(x, [place.name] * x.rank, sizes)
        return self.small(
            self.emit(
                x.dims, f"dynamic-update-slice({', '.join([new.name, old.name, *(self.start() for _ in x.dims)])})"
            )
        )
