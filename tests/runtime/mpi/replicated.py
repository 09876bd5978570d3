"""Replicated HLO for four devices, with each one's arguments and the results that the specification gives it."""

import functools

import numpy as np

from fusewright.ir.graph.dtypes import BY_NAME

RANKS = range(4)
RANDOM = np.random.default_rng(0)
PAIRS = [(0, 2), (3, 1)]


def reducer(name, dtype, operation):
    return f"{name} {{ a = {dtype}[] parameter(0) b = {dtype}[] parameter(1) r = {operation} }}\n"


def module(header, functions, shapes, operations):
    lines = [f"p{n} = {shape} parameter({n})" for n, shape in enumerate(shapes)]
    lines += [f"r{n} = {operation}" for n, operation in enumerate(operations)]
    lines.append(f"ROOT t = tuple({', '.join(f'r{n}' for n in range(len(operations)))})")
    return f"HloModule m{header}\n{functions}ENTRY main {{\n" + "\n".join(lines) + "\n}"


def group_of(rank, groups):
    return next((list(group) for group in groups if rank in group), [])


def moved_types():
    """Any bits at all, which must arrive as they left."""
    dtypes = [BY_NAME[name] for name in ("pred", "s4", "u8", "f8e5m2", "bf16", "f16", "f32", "s64", "c128")]
    values = []
    for dtype in dtypes:
        raw = RANDOM.integers(0, 1 << min(8, dtype.bits), (4, 2, 2 * dtype.itemsize), np.uint8)
        values.append(raw.view(dtype.numpy))
    operations, expected = [], [[] for _ in RANKS]
    for n, x in enumerate(values):
        operations += [
            f"all-gather(p{n}), replica_groups={{{{0,2}},{{3,1}}}}, dimensions={{1}}",
            f"all-to-all(p{n}), replica_groups={{{{0,2}},{{3,1}}}}, dimensions={{1}}",
            f"collective-permute(p{n}), source_target_pairs={{{{0,2}},{{3,1}}}}",
            f"collective-broadcast(p{n}), replica_groups={{{{2,0,3}}}}",
        ]
        for rank in RANKS:
            group, zeros = group_of(rank, PAIRS), np.zeros_like(x[0])
            expected[rank] += [
                np.concatenate(x[group], axis=1),
                x[group, :, group.index(rank)].T,
                {2: x[0], 1: x[3]}.get(rank, zeros),
                zeros if rank == 1 else x[2],
            ]
    text = module(", replica_count=4", "", [f"{dtype}[2,2]" for dtype in dtypes], operations)
    return text, [[x[rank] for x in values] for rank in RANKS], expected


def reducers():
    integers = RANDOM.integers(-9, 9, (4, 8), np.int32)
    floats = RANDOM.integers(-9, 9, (4, 8)).astype(np.float32)
    floats[0, 0], floats[3, 1], floats[1, 2], floats[2, 2] = np.nan, -np.nan, np.inf, -np.inf
    floats.view(np.uint32)[1:3, 0] = 0x7FC00001, 0xFFC00002
    narrow = np.array([[256], [1], [1], [1]], BY_NAME["bf16"].numpy)  # each 1 alone would be rounded away
    complexes = (integers + 1j * integers[::-1]).astype(np.complex64)
    functions = [
        reducer("add", "f32", "add(a, b)"),
        reducer("most", "f32", "maximum(a, b)"),
        reducer("narrow", "bf16", "add(a, b)"),
        reducer("times", "c64", "multiply(a, b)"),
        reducer("first", "s32", "compare(a, s32[] constant(0)), direction=GT  s = select(r, a, b)"),
        reducer("count", "s32", "add(a, b)"),
    ]
    uneven = [(3, 0, 1), (2,)]

    def first_positive(rows):
        return functools.reduce(lambda a, b: np.where(a > 0, a, b), rows)

    with np.errstate(invalid="ignore"):
        cases = {
            "all-reduce(p1), to_apply=add": lambda rank: floats.sum(0),
            "all-reduce(p0), to_apply=count": lambda rank: integers.sum(0, np.int32),
            "all-reduce(p1), to_apply=most": lambda rank: floats.max(0),
            "all-reduce(p2), to_apply=narrow": lambda rank: np.array([260], narrow.dtype),
            "all-reduce(p3), to_apply=times": lambda rank: complexes.prod(0),
            "all-reduce(p0), replica_groups={{2,1,3,0}}, to_apply=first": lambda rank: first_positive(
                integers[[2, 1, 3, 0]]
            ),
            "all-reduce(p0), replica_groups={{3,0,1},{2}}, to_apply=first": lambda rank: first_positive(
                integers[group_of(rank, uneven)]
            ),
            "all-reduce(p2), replica_groups={{0,1,2},{3}}, to_apply=narrow": lambda rank: np.array(
                [258 if rank < 3 else 1], narrow.dtype
            ),
            "s32[2] reduce-scatter(p0), dimensions={0}, to_apply=first": lambda rank: first_positive(integers)[
                2 * rank : 2 * rank + 2
            ],
            "s32[32] all-gather(p0), dimensions={0}": lambda rank: integers.ravel(),
            "replica-id()": np.uint32,
        }
        expected = [[value(rank) for value in cases.values()] for rank in RANKS]
    text = module("", "".join(functions), ["s32[8]", "f32[8]", "bf16[1]", "c64[8]"], list(cases))
    return text, [[x[rank] for x in (integers, floats, narrow, complexes)] for rank in RANKS], expected


def numberings():
    """Two replicas of two partitions, where an id may count either, or devices."""
    gathers = {
        "replica_groups={{1,0}}": [(2, 0), (3, 1)],
        "replica_groups={{0},{1}}, channel_id=1": [(0, 1), (2, 3)],
        "replica_groups=[2,2]<=[2,2]T(1,0), channel_id=1, use_global_device_ids=true": [(0, 2), (1, 3)],
        "replica_groups=mesh['a'=2,'b'=2] {'b','a'}, channel_id=1, use_global_device_ids=true": [(0, 2, 1, 3)],
    }
    operations = [f"s32[{len(groups[0])}] all-gather(p0), dimensions={{0}}, {how}" for how, groups in gathers.items()]
    operations += ["collective-permute(p0), channel_id=1, source_target_pairs={{0,1},{1,0}}"]
    operations += ["replica-id()", "partition-id()", "all-to-all(p0, negate(p0)), channel_id=1"]
    expected = []
    for rank in RANKS:
        gathered = [np.int32(group_of(rank, groups)) for groups in gathers.values()]
        dealt = tuple(np.int32([(-1) ** rank * other]) for other in (rank & 2, rank | 1))
        expected.append([*gathered, np.int32([rank ^ 1]), np.uint32(rank // 2), np.uint32(rank % 2), dealt])
    text = module(", replica_count=2, num_partitions=2", "", ["s32[1]"], operations)
    return text, [[np.int32([rank])] for rank in RANKS], expected


def branches_and_loops():
    """Only one pair of ranks takes the branch, and the loop goes on while any rank wants it to."""
    functions = f"""{reducer("add", "s32", "add(a, b)")}{reducer("any", "pred", "or(a, b)")}
    paired {{ x = s32[] parameter(0) ROOT r = all-reduce(x), replica_groups={{{{0,1}},{{2,3}}}}, to_apply=add }}
    alone {{ ROOT x = s32[] parameter(0) }}
    wanted {{
      x = s32[] parameter(0) more = compare(x, s32[] constant(10)), direction=LT
      ROOT r = all-reduce(more), to_apply=any
    }}
    trip {{ x = s32[] parameter(0) nothing = s32[0] constant({{}}) none = all-reduce(nothing), to_apply=add
      ROOT r = add(x, s32[] constant(1)) }}
    """
    operations = [
        "compare(p0, s32[] constant(2)), direction=GE",
        "conditional(r0, p0, p0), true_computation=paired, false_computation=alone",
        "while(p0), condition=wanted, body=trip",
    ]
    expected = [[np.bool_(rank >= 2), np.int32(5 if rank >= 2 else rank), np.int32(10 + rank)] for rank in RANKS]
    return module(", replica_count=4", functions, ["s32[]"], operations), [[rank] for rank in RANKS], expected


PROGRAMS = {make.__name__: make() for make in (moved_types, reducers, numberings, branches_and_loops)}
