"""The HTML page, as a reader uses it in Chromium. `.ci/explain` runs these slower tests."""

import dataclasses
from pathlib import Path

import pytest
from api.report.browser import pane, visit_everything
from programs import arguments, program

import fusewright as fw

ROOT = Path(__file__).parents[3]
TRAINING = (ROOT / "examples" / "mlp_train_step.hlo").read_text()
TWO_KERNELS = program("""
    x = f32[512,512] parameter(0)
    share = tanh(x), metadata={source_file="model.py" source_line=3}
    turned = transpose(share), dimensions={1,0}
    r = add(share, turned), metadata={source_file="model.py" source_line=4}
""")


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({"threads": 2}, "kernel{number}.{name}:"),
        ({"arch": "neoverse-v2"}, "kernel{number}.{name}:"),
        ({"target": "cuda-sim"}, ".visible .entry {name}("),
        ({"target": "vulkan"}, "; Kernel: {name}\n"),
    ],
)
def test_a_click_shows_that_kernels_own_ops_and_code(show, options, start):
    page = show(fw.compile(TWO_KERNELS, **options).explain())
    for number, (name, opcode, other, line) in enumerate([("share", "tanh", "transpose", 3), ("r", "add", "tanh", 4)]):
        page.click(f".node[data-step='{number}']")
        assert page.each("#details h2") == [f"#{number} {name}"]
        assert f"model.py:{line}" in pane(page, "Ops")
        assert "reads across the rows" in pane(page, "Not fused")
        hlo = pane(page, "HLO")
        assert (f" {opcode}(" in hlo, f" {other}(" in hlo) == (True, False)
        assert f"{opcode}.f32" in pane(page, "Loops")
        assert pane(page, "Machine code").startswith(start.format(number=number, name=name))
        assert start.format(number=1 - number, name="r" if name == "share" else "share") not in page.each("#pane")[0]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colour_follows_measured_time_and_stays_readable(show, scheme):
    report = fw.compile(TRAINING, target="cuda-sim").explain()
    measured = fw.compile(TWO_KERNELS).profile(*arguments(TWO_KERNELS))
    seconds = [(step.number % 6 / 5) ** 1.25 for step in report.steps]
    timings = (dataclasses.replace(measured.steps[0].timing, seconds=each) for each in seconds)
    steps = tuple(dataclasses.replace(step, timing=timing) for step, timing in zip(report.steps, timings))
    page = show(dataclasses.replace(report, steps=steps, profile=measured.profile), scheme=scheme)
    colours = page.each(".node", "[getComputedStyle(e).backgroundColor, getComputedStyle(e).color]")
    fills = [luminance(fill) for fill, _ in colours[:6]]
    assert fills == sorted(set(fills), reverse=scheme == "light")
    for pair in colours:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5
    assert page.each(".node.selected", "e.dataset.step") == ["5"]


def luminance(colour):
    """As the Web Content Accessibility Guidelines define it."""
    channels = [int(part) / 255 for part in colour[4:-1].split(",")]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear))


def test_search_and_the_other_views_lead_to_steps(show):
    page = show(fw.compile(TWO_KERNELS).explain())
    page.click("#search")
    page.send("Input.insertText", text="model.py:4")
    assert page.each(".node:not(.unmatched) b") == ["r"]
    page.send("Input.dispatchKeyEvent", type="keyDown", key="Enter")
    assert page.each("#details h2") == ["#1 r"]
    page.click("#views [role=tab]", "Not fused")
    page.click("#view .link", "share")
    assert page.each("#details h2") == ["#0 share"]
    page.click("#views [role=tab]", "Memory")
    assert page.each(".arena div") == ["share"]


def test_a_program_with_nothing_to_compute(show):
    page = show(fw.compile(program("x = f32[0] parameter(0) r = negate(x)")).explain())
    assert "nothing to compute" in "".join(visit_everything(page))
