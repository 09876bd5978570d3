"""Explains programs of the corpus on each target, and uses the page of the largest in Chromium."""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

from browser import Browser, visit_everything

import fusewright as fw

TARGETS = ("cpu", "cuda-sim", "vulkan")


def check_report(report):
    assert len(json.loads(report.to_json())["steps"]) == len(report.steps)
    assert all(f"#{step.number} {step.name}" in str(report) for step in report.steps[:3])
    assert all(writer < step.number for step in report.steps for writer in step.inputs)
    assert all(step.ops for step in report.kernels)
    assert all(step.reason for step in report.copies)


def check_page(browser, report, file):
    file.write_text(report.to_html(), encoding="utf-8")
    browser.open(file)
    boxes = sorted(browser.each(".node", "[e.offsetTop, e.offsetLeft, e.offsetHeight, e.offsetWidth]"))
    assert len(boxes) == len(report.steps)
    for (top, left, height, width), (other_top, other_left, _, other_width) in itertools.combinations(boxes, 2):
        assert other_top >= top + height or other_left >= left + width or left >= other_left + other_width
    for step in (report.kernels[0], report.kernels[-1]):
        browser.click(f".node[data-step='{step.number}']")
        assert browser.each("#details h2") == [f"#{step.number} {step.name}"]
    assert all(visit_everything(browser))
    assert browser.complaints() == []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="of the smaller programs, take one in so many")
    options = parser.parse_args()
    largest, *others = sorted(options.folder.glob("*.hlo"), key=lambda file: -file.stat().st_size)
    for file, target in zip(others[:: options.every], itertools.cycle(TARGETS)):
        print(file.name, target, flush=True)
        report = fw.compile(file, target=target).explain()
        check_report(report)
        report.to_html()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        browser = Browser(Path(folder, "chromium"))
        try:
            for target in TARGETS[:2]:
                print(largest.name, target, "in Chromium", flush=True)
                report = fw.compile(largest, target=target).explain()
                check_report(report)
                check_page(browser, report, Path(folder, "page.html"))
        finally:
            browser.close()


if __name__ == "__main__":
    main()
