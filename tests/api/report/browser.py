"""Drives headless Chromium through the DevTools protocol, over a pair of pipes."""

import base64
import itertools
import json
import os
import select
import shutil
import subprocess
import sys

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    " --disable-sync --remote-debugging-pipe"
)
# Chromium wants its pipes at descriptors 3 and 4.
_LAUNCHER = "import os, sys; os.dup2(0, 3); os.dup2(1, 4); os.dup2(2, 1); os.execv(sys.argv[1], sys.argv[1:])"
_PATIENCE_SECONDS = 120


class Browser:
    def __init__(self, folder):
        flags = [*_FLAGS.split(), f"--user-data-dir={folder}", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        command = [sys.executable, "-c", _LAUNCHER, CHROMIUM, *flags]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
        )
        self._numbers, self._unread, self._session, self._events = itertools.count(), b"", {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.send(f"{domain}.enable")

    def close(self):
        self._process.terminate()
        self._process.communicate()

    def send(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0], "Chromium does not answer"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]

    def events(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def complaints(self):
        """Exceptions, dialogs, and whatever the page's policy has blocked."""
        methods = ("Runtime.exceptionThrown", "Page.javascriptDialogOpening", "Log.entryAdded")
        return [event for method in methods for event in self.events(method)]

    def open(self, path, scheme="light", width=1280, height=760):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self._events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.events("Page.loadEventFired"):
            self._receive()

    def value(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def click(self, selector, text=""):
        """With the mouse, so that it fails if something else is in the way."""
        box = self.value(f"""{{
            const all = [...document.querySelectorAll({json.dumps(selector)})];
            const element = all.find(e => e.textContent.includes({json.dumps(text)}));
            element.scrollIntoView({{block: "nearest", inline: "nearest"}});
            element.getBoundingClientRect().toJSON();
        }}""")
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def picture(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])


def pane(page, name):
    """The text under one tab of a report's selected step."""
    page.click("#details [role=tab]", name)
    return page.each("#pane")[0]


def visit_everything(page):
    """The text under each tab of a report. It ends at the graph."""
    for name in page.each("#details [role=tab]"):
        yield pane(page, name)
    for name in reversed(page.each("#views [role=tab]")):
        page.click("#views [role=tab]", name)
        yield page.each("#view")[0]
