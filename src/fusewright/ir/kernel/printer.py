"""A kernel as text. Names are numbered in order of appearance, so equal kernels print alike."""

from __future__ import annotations

from collections.abc import Iterable

from fusewright.ir.indexing import Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.ir import Block, Buffer, Statement, Value


def print_kernel(kernel: ir.Kernel) -> str:
    printer = _Printer()
    params = ", ".join(f"{printer.name(buffer, 'p')}: {buffer.dtype}[{buffer.size}]" for buffer in kernel.params)
    printer.body(kernel.body, "  ")
    local = [
        f"  {'shared' if isinstance(buffer, ir.SharedBuffer) else 'local'} {name}: {buffer.dtype}[{buffer.size}]"
        for buffer, name in printer.locals.items()
    ]
    return "\n".join([f"({params}):", *local, *printer.lines])


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.locals: dict[Buffer, str] = {}
        self._names: dict[Value | Var | Buffer, str] = {}
        self._counts: dict[str, int] = {}

    def name(self, thing: Value | Var | Buffer, prefix: str = "i") -> str:
        name = self._names.get(thing)
        if name is None:
            self._counts[prefix] = number = self._counts.get(prefix, -1) + 1
            name = self._names[thing] = f"{prefix}{number}"
        return name

    def value(self, value: Value) -> str:
        if isinstance(value, ir.Const):
            number = value.number
            return f"{number if number == number else hex(value.bits)}:{value.dtype}"
        return self.name(value, "%")

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join([self.value(value) for value in values])

    def index(self, index: Index) -> str:
        return index.format(self.name)

    def buffer(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            self.locals[buffer] = self.name(buffer, "t")
        return self._names[buffer]

    def body(self, statements: Iterable[Statement], indent: str) -> None:
        for statement in statements:
            if isinstance(statement, Value):
                self.lines.append(f"{indent}{self.name(statement, '%')} = {self._expression(statement)}")
            else:
                self._statement(statement, indent)

    def _expression(self, value: ir.Op | ir.Load | ir.IndexValue | ir.Within | ir.Shuffle | ir.Pick) -> str:
        if isinstance(value, ir.Pick):
            return f"pick {list(value.lanes)} of {self.values(value.args)}"
        if isinstance(value, ir.Shuffle):
            return f"shuffle {self.value(value.value)} across {value.distance}"
        if isinstance(value, ir.Op):
            detail = "" if value.detail is None else f" {{{value.detail}}}"
            return f"{value.opcode}.{value.dtype} {self.values(value.args)}{detail}"
        if isinstance(value, ir.Load):
            return f"{self.buffer(value.buffer)}[{self.index(value.index)}]{' guarded' if value.guarded else ''}"
        if isinstance(value, ir.Within):
            return f"0 <= {self.index(value.index)} < {value.extent}"
        return f"{value.dtype}({self.index(value.index)})"

    def _statement(self, statement: Statement, indent: str) -> None:
        inner = indent + "  "

        def line(text: str, at: str = indent) -> None:
            self.lines.append(at + text)

        match statement:
            case ir.Store():
                line(f"{self.buffer(statement.buffer)}[{self.index(statement.index)}] = {self.value(statement.value)}")
            case ir.Bind(var, value):
                line(f"{self.name(var)} = {self.value(value)} in {var.lo}..{var.hi}")
            case ir.Map():
                line(f"{statement.binding.value} {', '.join(f'{self.name(a)} < {a.extent}' for a in statement.axes)}:")
                self.body(statement.body, inner)
                for reduction in statement.reductions:
                    parts = f"{self.values(reduction.values)} from {self.values(reduction.inits)}"
                    line(f"{self.values(reduction.results)} = reduce {parts}", inner)
                    self._block(reduction.combiner, inner + "  ")
            case ir.For(axis, limit):
                bound = f"min({axis.extent}, {self.index(limit)})" if limit else axis.extent
                state = "".join(f", {self.value(c.current)} from {self.value(c.init)}" for c in statement.carries)
                line(f"for {self.name(axis)} < {bound}{state}{', through memory' if statement.through_memory else ''}:")
                self.body(statement.body, inner)
                if statement.carries:
                    nexts = self.values(carry.next for carry in statement.carries)
                    line(f"{self.values(carry.result for carry in statement.carries)} = carry {nexts}", inner)
            case ir.While():
                line("repeat, perhaps for ever:" if statement.may_not_end else "repeat:")
                self.body(statement.test, inner)
                line(f"leave unless {self.value(statement.condition)}", inner)
                self.body(statement.body, inner)
            case ir.If():
                line(f"if {self.value(statement.condition)}:")
                self.body(statement.body, inner)
            case ir.Accumulate():
                places = (f"{self.buffer(b)}[{self.index(i)}]" for b, i in zip(statement.buffers, statement.indices))
                line(f"accumulate {self.values(statement.values)} into {', '.join(places)}")
                self._block(statement.combiner, inner)
            case ir.Prefetch():
                line(f"prefetch {self.buffer(statement.buffer)}[{self.index(statement.index)}]")
            case ir.Call():
                args = [
                    f"{self.buffer(x)}[{self.index(start)} +: {length}]" for x, start, length in statement.stretches
                ]
                args += map(self.index, statement.numbers)
                line(f"call {statement.routine.name}({', '.join(args)}), for {statement.trips} trips")
            case ir.MultiplyMatrices(sums, words, dtype, rows, columns):
                factors = f"{self._factors(words, rows)} times {self._factors(words, columns)}"
                line(f"matrices {self.buffer(sums)} += {factors}, of {dtype}")
            case ir.StoreMatrix(sums, words, square, start, pitch):
                line(f"matrix {self.buffer(words)}[{self.index(start)}] by {pitch} = {square} of {self.buffer(sums)}")
            case ir.Barrier():
                line("barrier")
            case ir.Sort():
                line(f"sort {', '.join(map(self.buffer, statement.buffers))}, keeping {statement.keep}")
                self._block(statement.comparator, inner)

    def _factors(self, words: Buffer, factors: ir.Factors) -> str:
        starts = ", ".join(map(self.index, factors.starts))
        return f"{self.buffer(words)}[{starts}] by {factors.pitch}{' turned' * factors.is_turned}"

    def _block(self, block: Block, indent: str) -> None:
        self.lines.append(f"{indent}by {self.values(block.params)}:")
        self.body(block.body, indent + "  ")
        self.lines.append(f"{indent}  yield {self.values(block.results)}")
