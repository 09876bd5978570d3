import pytest
from programs import checked, normal_form, program

import fusewright as fw
from fusewright.ir.graph.trip_counts import trip_count


def loop(t, first, bound, step, direction="LT", size=4):
    """Each trip moves an array along, so two buffers take turns."""
    head = f"s = ({t}[], s32[{size}]) parameter(0)\ni = get-tuple-element(s), index=0\n"
    test = f"test {{\n{head}r = compare(i, {t}[] constant({bound})), direction={direction}\n}}"
    body = f"body {{\n{head}x = get-tuple-element(s), index=1\n"
    body += f"a = slice(x), slice={{[1:{size}]}}\nb = slice(x), slice={{[0:1]}}\n"
    body += f"y = concatenate(a, b), dimensions={{0}}\nr = tuple(add(i, {t}[] constant({step})), add(x, y))\n}}"
    entry = f"x = s32[{size}] parameter(0)\nr = while(tuple({t}[] constant({first}), x)), condition=test, body=body"
    return program(entry, test, body)


@pytest.mark.parametrize(
    ("text", "trips"),
    [
        (loop("s32", 0, 20, 1), 20),
        (loop("s64", -3, 100, 7), 15),
        (loop("u8", 0, 255, 1), 255),
        (loop("u8", 0, 255, 2), None),  # it wraps round
        (loop("s32", 0, 20, -1), None),
        (loop("s32", 0, 20, 1, "LE"), None),
        (loop("f32", 0, 20, 1), None),
    ],
)
def test_trip_count(text, trips):
    (found,) = (x for x in normal_form(fw.parse(text)).entry.instructions if x.opcode == "while")
    assert trip_count(found) == trips


@pytest.mark.parametrize(("bound", "direction"), [(9, "LT"), (23, "LT"), (9, "LE")])
def test_every_trip_runs(target, bound, direction):
    checked(loop("s32", 0, bound, 1, direction, size=70_000), target=target)
