"""Loops, branches and functions, three deep, and the choice of what a computation does next."""

from typing import NamedTuple

from random_programs.calls import Calls
from random_programs.sparse import Sparse
from random_programs.values import COMPLEX, NARROW_FLOATS, UNUSUAL, Array, listed, tuple_shape

_DEEPEST = 3


class Expression(NamedTuple):
    """A call that may be made again at any depth, since its argument is handed down unchanged."""

    function: str
    argument: Array
    result: Array


class Body(Calls, Sparse):
    def __init__(self, program, depth):
        super().__init__(program)
        self.depth = depth
        self.expressions = []

    def grow(self, steps):
        if self.expressions and self.random.random() < 0.7:
            self.values.append(self.repeat(None))
        for _ in range(steps):
            x = self.values[-1] if self.random.random() < 0.5 else self.random.choice(self.values)
            self.dtype = x.dtype
            if made := self.random.choice(self.makers())(x):
                self.values.append(made)

    def makers(self):
        makers = [self.elementwise] * 5 + [self.reduce, self.update, self.normalize] * 2
        makers += [self.count, self.position_of_best]
        makers += [self.transpose, self.reshape, self.slice, self.reverse, self.broadcast, self.pad, self.concatenate]
        makers += [self.choose, self.pick_from_parts, self.trace]
        makers += [self.dynamic_slice, self.window, self.running, self.gather, self.scatter, self.barrier, self.fourier]
        makers += [self.host_call, self.lapack, self.sparse_choice, self.sparse_sum, self.stale_read] + [
            self.retype
        ] * 6 * self.program.is_mixed
        if self.dtype not in ("pred", *NARROW_FLOATS):
            makers += [self.dot, self.dot, self.convolve] + [self.pool_gradient] * (self.dtype not in COMPLEX)
        makers += [self.dot] * (self.dtype == "bf16") + [self.sort] * (self.dtype not in ("pred", *COMPLEX))
        if self.depth < _DEEPEST and self.program.regions_left > 0:
            makers += [self.loop, self.scan, self.conditional, self.switch, *[self.function] * 2] * (2 + 2 * self.depth)
        return makers + [self.repeat] * 3 * bool(self.expressions)

    def retype(self, x):
        self.dtype = self.random.choice([*UNUSUAL, *[self.program.dtype] * 4])
        return self.convert(x)

    def barrier(self, x):
        state = self.state(x)
        whole = self.tuple_of(state)
        return self.unpack(self.line(whole.shape, f"opt-barrier({whole.name})"), state)

    def function(self, x):
        """It may hold a loop or a branch even where nothing else may, since that is what is worth repeating."""
        self.program.regions_left -= 1
        body = Body(self.program, min(self.depth, _DEEPEST - 1))
        body.dtype = x.dtype
        body.values.append(given := body.emit(x.dims, "parameter(0)"))
        body.values.append(self.random.choice([body.conditional, body.loop, body.lapack, body.elementwise])(given))
        body.grow(self.random.randint(0, 2))
        result = body.values[-1]
        self.expressions.append(Expression(body.close(result), x, result))
        return self.call(self.expressions[-1])

    def repeat(self, _):
        return self.call(self.random.choice(self.expressions))

    def call(self, expression):
        function, argument, result = expression
        return self.emit(result.dims, f"call({argument.name}), to_apply={function}", result.dtype)

    def sparse_term(self, x, depth=0):
        """It may come out of a branch, or be summed by a loop."""
        kind = self.random.random()
        if kind < 0.6 or depth > 1:
            return super().sparse_term(x)
        source, zeros, counter = self.random.choice(self.values), self.full(x.dims, 0), self.scalar(0, "s32")
        if kind < 0.8:
            cases = []
            for _ in range(2):
                body, body.values = self.inner([source])
                body.dtype = x.dtype
                term = body.sparse_term(x, depth + 1) if self.random.random() < 0.8 else body.full(x.dims, 0)
                cases.append(body.close(body.tuple_of([term])))
            given = self.tuple_of([source]).name
            text = f"conditional({self.start()}, {given}, {given}), branch_computations={listed(cases)}"
            return self.unpack(self.line(tuple_shape([x.shape]), text), [x])
        test, (trip, *_) = self.inner([counter, source, zeros])
        goes_on = test.close(test.compare(trip, test.scalar(2, "s32"), "LT"))
        body, (trip, given, total) = self.inner([counter, source, zeros])
        body.dtype, body.values, body.counter = x.dtype, [given], trip.name
        following = body.emit((), f"add({trip.name}, {body.scalar(1, 's32').name})", "s32")
        step = body.close(body.tuple_of([following, given, body.add(total, body.sparse_term(x, depth + 1))]))
        start = self.tuple_of([counter, source, zeros])
        return self.element(self.line(start.shape, f"while({start.name}), condition={goes_on}, body={step}"), 2, x)

    def state(self, x):
        more = (self.random.choice([x, self.random.choice(self.values), self.other(x.dims)]) for _ in range(2))
        return [x, *list(more)[: self.random.randint(0, 2)]]

    def handed_down(self):
        return self.random.sample(self.expressions, min(2, len(self.expressions)))

    def inner(self, given, expressions=()):
        """A computation whose parameter is a tuple like `given`, and then the arguments of the expressions."""
        body = Body(self.program, self.depth + 1)
        arrays = [*given, *(expression.argument for expression in expressions)]
        parameter = body.line(tuple_shape(x.shape for x in arrays), "parameter(0)")
        parts = [body.element(parameter, n, x) for n, x in enumerate(arrays)]
        body.expressions = [old._replace(argument=new) for old, new in zip(expressions, parts[len(given) :])]
        return body, parts

    def change(self, old):
        """The next value of a part of the state, which is often passed on, moved or updated."""
        self.dtype = old.dtype
        changes = [
            lambda _: old,
            self.update,
            self.update,
            self.elementwise,
            self.sparse_change,
            lambda _: self.other(old.dims),
        ]
        return self.random.choice([*changes, *[lambda _: self.like(old)] * 3])(old)

    def sparse_change(self, old):
        return self.random.choice([self.sparse_choice, self.sparse_sum, self.stale_read])(old) or old

    def like(self, old):
        self.dtype = old.dtype
        return self.fit(self.convert(self.values[-1]), old.dims) if self.values else self.full(old.dims, 1)

    def loop(self, x, stacks=()):
        """`stacks` has an array that each trip reads a row of, and one that it writes a row of."""
        self.program.regions_left -= 1
        state, expressions = self.state(x), self.handed_down()
        trips = stacks[0].dims[0] if stacks else self.random.randint(0, 3)
        carried = [self.scalar(0, "s32"), *state, *stacks]

        test, (counter, *parts) = self.inner(carried, expressions)
        goes_on = test.compare(counter, test.scalar(trips, "s32"), "LT")
        if not stacks and self.random.random() < 0.3:
            test.values += parts
            test.grow(self.random.randint(0, 2))
            likely = test.compare(test.integers(()), test.scalar(4, "s32"), "LT")
            goes_on = test.emit((), f"and({goes_on.name}, {likely.name})", "pred")

        body, (counter, *parts) = self.inner(carried, expressions)
        body.counter, body.values = counter.name, parts[: len(state)]
        kept = parts[len(state) :]
        if stacks:
            starts = ", ".join([counter.name, *[body.scalar(0, "s32").name] * x.rank])
            row = f"dynamic-slice({kept[0].name}, {starts}), dynamic_slice_sizes={listed([1, *x.dims])}"
            body.values.append(row := body.emit([1, *x.dims], row, x.dtype))
        body.grow(self.random.randint(0, 4))
        if stacks:
            update = f"dynamic-update-slice({kept[1].name}, {body.like(row).name}, {starts})"
            kept[1] = body.emit(kept[1].dims, update, x.dtype)
        following = body.emit((), f"add({counter.name}, {body.scalar(1, 's32').name})", "s32")
        results = body.tuple_of([following, *map(body.change, parts[: len(state)]), *kept])

        start = self.tuple_of([*carried, *(expression.argument for expression in expressions)])
        whole = self.line(
            start.shape, f"while({start.name}), condition={test.close(goes_on)}, body={body.close(results)}"
        )
        return self.unpack(whole, carried[1:], first=1)

    def scan(self, x):
        """As JAX spells it."""
        if x.rank > 3 or x.size > 50_000:
            return None
        dims = [self.random.randint(1, 4), *x.dims]
        return self.loop(x, [self.other(dims), self.full(dims, 0)])

    def cases(self, x, count):
        """The operands, the computations, and arrays like their results. Some cases take nothing."""
        self.program.regions_left -= 1
        state, operands, names = self.state(x), [], []
        for _ in range(count):
            given, expressions = ([], []) if self.random.random() < 0.25 else (state, self.handed_down())
            body, parts = self.inner(given, expressions)
            body.values = parts[: len(given)]
            body.grow(self.random.randint(0, 3) if given else 0)
            results = map(body.change, parts[: len(given)]) if given else map(body.like, state)
            names.append(body.close(body.tuple_of(list(results))))
            operands.append(self.tuple_of([*given, *(expression.argument for expression in expressions)]).name)
        return ", ".join(operands), names, state

    def conditional(self, x):
        taken = self.compare(self.integers(()), self.scalar(0, "s32"), "GT")
        operands, (first, second), state = self.cases(x, 2)
        text = f"conditional({taken.name}, {operands}), true_computation={first}, false_computation={second}"
        return self.unpack(self.line(tuple_shape(part.shape for part in state), text), state)

    def switch(self, x):
        selector = self.start()
        operands, names, state = self.cases(x, self.random.randint(1, 3))
        text = f"conditional({selector}, {operands}), branch_computations={listed(names)}"
        return self.unpack(self.line(tuple_shape(part.shape for part in state), text), state)
