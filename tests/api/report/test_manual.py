"""docs/explain.md says what is true."""

import doctest
import json
import re
from pathlib import Path

import numpy as np
from programs import counted_loop, program

import fusewright as fw

PAGE = Path(__file__).parents[3] / "docs" / "explain.md"


def test_the_example():
    results = doctest.testfile(str(PAGE), module_relative=False)
    assert (results.failed, results.attempted > 5) == (0, True)


def test_the_json_has_every_key_that_is_listed():
    body = """
        x = get-tuple-element(s), index=1
        t = tanh(x), metadata={source_file="model.py" source_line=3}
        turned = transpose(t), dimensions={1,0}
        r = tuple(next, add(t, turned))
    """
    entry = "x = f32[400,400] parameter(0) r = while(tuple(s32[] constant(0), x)), condition=test, body=body"
    report = fw.compile(program(entry, counted_loop("f32[400,400]", 2, body))).profile(np.ones((400, 400), np.float32))
    keys = set()
    json.loads(report.to_json(), object_hook=keys.update)
    rows = [line.split("|")[2] for line in PAGE.read_text().partition("\n## JSON")[2].splitlines() if "| " in line]
    listed = {key for row in rows for key in re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", row))}
    assert len(listed) > 40
    assert listed - keys == set()
