"""Headless Chromium, driven over its debugging pipe. It can reach no host."""
import base64
import itertools
import json
import os
import select
import subprocess

from harness.processes import PATIENCE_S


class Browser:
    def __init__(self, profile):
        (commands, self.to_browser), (self.from_browser, replies) = os.pipe(), os.pipe()
        # Chromium reads descriptor 3, and writes to 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", "chromium",
             "--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe",
             "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
             "--disable-crash-reporter", "--hide-scrollbars", f"--user-data-dir={profile}"],
            stdin=commands, stdout=replies, stderr=subprocess.DEVNULL,
            env={"PATH": os.environ["PATH"], "HOME": str(profile)})
        os.close(commands)
        os.close(replies)
        self.numbers, self.unread, self.events, self.session = itertools.count(1), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1280, 900)

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.from_browser], [], [], PATIENCE_S)[0], "Chromium is silent"
            data = os.read(self.from_browser, 1 << 20)
            assert data, "Chromium has ended"
            self.unread += data
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        request = {"id": next(self.numbers), "method": method, "params": params, **self.session}
        os.write(self.to_browser, json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != request["id"]:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                          awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(n => n.textContent)")

    def click(self, selector, offset=None):
        """Clicks with the mouse: in the middle, or at an offset from the top left corner."""
        box = self.evaluate(f"""(node => (node.scrollIntoView({{block: "center"}}),
            node.getBoundingClientRect().toJSON()))(document.querySelector({json.dumps(selector)}))
            """)
        x, y = offset or (box["width"] / 2, box["height"] / 2)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=box["x"] + x, y=box["y"] + y,
                      button="left", clickCount=1)

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        os.close(self.to_browser)  # which ends it
        self.process.wait(PATIENCE_S)
        os.close(self.from_browser)
