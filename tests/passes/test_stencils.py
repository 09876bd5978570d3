"""Series of stencils and of updates: their values, which are made in place, and which share a wavefront."""

import random

import pytest
from programs import checked, counted_loop, program, steps

import fusewright as fw
from fusewright.passes.cost import fusion, rewrites, stencils
from fusewright.passes.cost import program as program_cost


class Grids:
    """A loop over some fields. Integers wrap, so a value that is read too early or too late shows."""

    def __init__(self, rows, columns, fields=2):
        self.rows, self.columns, self.lines = rows, columns, []
        self.shape = f"s32[{rows},{columns}]"
        self.fields = [self.add(f"get-tuple-element(s), index={n + 1}") for n in range(fields)]

    def add(self, expression):
        self.lines.append(f"v{len(self.lines)} = {expression}")
        return f"v{len(self.lines) - 1}"

    def window(self, x, top, left, height, width):
        return self.add(f"slice({x}), slice={{[{top}:{top + height}], [{left}:{left + width}]}}")

    def stencil(self, places, height, width):
        total, *others = (self.window(*place, height, width) for place in places)
        for other in others:
            total = self.add(f"subtract({self.add(f'add({total}, {total})')}, {other})")
        return total

    def update(self, x, new, top, left):
        return self.add(f"dynamic-update-slice({x}, {new}, s32[] constant({top}), s32[] constant({left}))")

    def smoothed(self, target, source):
        cross = [(source, 0, 1), (source, 2, 1), (source, 1, 0), (source, 1, 2)]
        return self.update(target, self.stencil(cross, self.rows - 2, self.columns - 2), 1, 1)

    def text(self, trips, *results):
        names = [f"x{n}" for n in range(len(self.fields))]
        body = "\n".join([*self.lines, f"r = tuple(next, {', '.join(results)})"])
        entry = [f"{name} = {self.shape} parameter({n})" for n, name in enumerate(names)]
        entry += [
            f"start = tuple(s32[] constant(0), {', '.join(names)})",
            "r = while(start), condition=test, body=body",
        ]
        return program("\n".join(entry), counted_loop(", ".join([self.shape] * len(names)), trips, body))


def random_grids(choices):
    grids = Grids(choices.randint(60, 140), choices.randint(9, 20), choices.randint(1, 3))
    fields, rows, columns = list(grids.fields), grids.rows, grids.columns

    def stencil(sources, height, width):
        places = [
            (x, choices.randint(0, h - height), choices.randint(0, w - width))
            for x, h, w in choices.choices(sources, k=choices.randint(2, 5))
        ]
        return grids.stencil(places, height, width)

    for _ in range(choices.randint(1, 4)):
        sources, target = [(x, rows, columns) for x in fields], choices.randrange(len(fields))
        height, width = rows, columns
        for _ in range(choices.randint(1, 3)):
            height, width = height - choices.randint(0, 2), width - choices.randint(0, 1)
            new = stencil([*sources, *sources[-1:] * 3], height, width)
            sources.append((new, height, width))
        top, left = choices.randint(0, rows - height), choices.randint(0, columns - width)
        if choices.random() < 0.3:
            edges = f"{top}_{rows - height - top}x{left}_{columns - width - left}"
            fields[target] = grids.add(f"pad({new}, s32[] constant(7)), padding={edges}")
        else:
            fields[target] = grids.update(fields[target], new, top, left)
        if choices.random() < 0.4:
            source, (to, at) = choices.choice(fields), choices.choice([(0, 1), (-1, -2), (0, -1), (5, 3)])
            if choices.random() < 0.5:
                edge, corner = grids.window(source, at % rows, 0, 1, columns), (to % rows, 0)
            else:
                edge, corner = grids.window(source, 0, at % columns, rows, 1), (0, to % columns)
            fields[target] = grids.update(fields[target], edge, *corner)
    if choices.random() < 0.3:
        choices.shuffle(fields)
    return grids.text(choices.randint(1, 9), *fields)


def check(seed, patch):
    choices = random.Random(seed)
    tiny = {"SWEEP_WORK": 500, "SMALLEST_GRID": 100, "SHORTEST_ROW": 2, "_ROWS_FOR_EACH_OF_A_SEAM": 1}
    for name, value in tiny.items():
        patch.setattr(stencils, name, value)
    patch.setattr(stencils, "leaves_cache", lambda *_: True)
    is_distant = choices.random() < 0.5
    patch.setattr(stencils, "comes_from_memory", lambda _: is_distant)
    patch.setattr(rewrites, "is_worth_rebuilding", lambda elements: True)
    patch.setattr(rewrites, "is_nearly_whole", lambda updated, elements: 2 * updated > elements)
    patch.setattr(fusion, "SMALL_WORK", 0)
    patch.setattr(fusion, "LARGE_FIELD", choices.choice([0, 4096]))
    patch.setattr(program_cost, "SWAPPED_BYTES", 0)
    options = {"threads": choices.choice([1, 2, 3, 5]), "without": ["fuse-small-loops"]}
    return checked(random_grids(choices), cache=False, **options)


@pytest.mark.parametrize("seed", [*range(10), 85])
def test_values_agree_with_the_interpreter(seed, monkeypatch):
    check(seed, monkeypatch)


def compiled(text, **options):
    return fw.compile(text, arch="x86-64-v3", threads=1, **options)


def trip(executable):
    """The kind of each step in a trip, after the loop's test."""
    lines = steps(executable).partition("leave unless")[2].splitlines()[1:]
    return [line.split()[0][:4] for line in lines if line.startswith("    ")]


def there_and_back(rows, columns, trips=3):
    grids = Grids(rows, columns)
    a, b = grids.fields
    b = grids.smoothed(b, a)
    return grids.text(trips, grids.smoothed(a, b), b)


def test_an_update_that_reads_another_field_is_made_in_place():
    assert set(trip(checked(there_and_back(300, 300)))) == {"kern"}


def test_an_update_that_reads_its_neighbours_is_written_afresh():
    grids = Grids(300, 300, fields=1)
    executable = checked(grids.text(3, grids.smoothed(*grids.fields * 2)), threads=1)
    assert trip(executable) == ["kern", "kern", "swap"]


@pytest.mark.parametrize(("rows", "columns", "kernels"), [(1200, 1200, 1), (200, 200, 2), (40000, 40, 2)])
def test_stencils_share_a_kernel_if_their_grids_are_large_and_their_rows_long(rows, columns, kernels):
    assert trip(compiled(there_and_back(rows, columns))).count("kern") == kernels + 1  # and the counter's


@pytest.mark.parametrize(("side", "trips"), [(1200, 1), (2400, 4)])
def test_trips_share_a_kernel_only_if_their_grids_come_from_memory(side, trips):
    assert trip(compiled(there_and_back(side, side, trips=8))).count("kern") == 1 + trips


def test_a_report_counts_the_work_of_every_trip_once():
    def flops(**options):
        report = fw.compile(
            there_and_back(2400, 2400, trips=11).replace("s32[2400", "f32[2400"), threads=2, **options
        ).explain()
        return sum(step.flops * (1 if step.scope is None else report.scopes[step.scope].trips) for step in report.steps)

    assert flops() == flops(without=["wavefronts"]) > 0


def twice_smoothed(side):
    grids = Grids(side, side, fields=0)
    x = grids.add(f"{grids.shape} parameter(0)")
    for size in (side - 2, side - 4):
        x = grids.stencil([(x, 0, 1), (x, 2, 1), (x, 1, 0), (x, 1, 2), (x, 1, 1)], size, size)
    return program("\n".join(grids.lines))


def test_a_field_between_stencils_shrinks_to_a_few_rows():
    text = twice_smoothed(1000)
    assert checked(text, threads=2).explain().temporary_bytes < 4 * 1000 * 50
    assert compiled(text, without=["wavefronts"]).explain().temporary_bytes > 4 * 990 * 990


@pytest.mark.parametrize(("dtype", "is_shared"), [("f64", True), ("f32", False)])
def test_a_loop_shares_half_as_many_elements_if_they_are_twice_as_wide(dtype, is_shared):
    body = """x = get-tuple-element(s), index=1 turned = reverse(x), dimensions={0}
      r = tuple(next, maximum(x, turned))"""
    entry = f"x = {dtype}[40000] parameter(0) r = while(tuple(s32[] constant(0), x)), condition=test, body=body"
    executable = checked(program(entry, counted_loop(f"{dtype}[40000]", 9, body)), threads=2)
    assert ("tasks" in executable.emit("loops")) == is_shared
