"""Firefox's quiet settings, and a Firefox that can be touched. Playwright has no fingers there."""

import itertools
import json
import re
import shutil
import subprocess
from contextlib import contextmanager

from tests.runtime.hosts import eventually

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
QUIET = {
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # With no names and no proxy, whatever is left can reach nothing. The tests' own address is a number.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
}


@contextmanager
def touch_screen(profile):
    from websockets.sync.client import connect

    preferences = (QUIET | {"dom.w3c_touch_events.enabled": 1}).items()
    (profile / "user.js").write_text("".join(f"user_pref({json.dumps(own)[1:-1]});\n" for own in preferences))
    log = profile / "log"
    command = [FIREFOX, "--headless", "--no-remote", "--remote-debugging-port=0", "--profile", profile]
    with log.open("wb") as written, subprocess.Popen(command, stdout=written, stderr=written) as process:
        try:
            listening = re.compile(rb"listening on (ws://127\.0\.0\.1:\d+)\s")
            eventually(lambda: listening.search(log.read_bytes()))
            server = listening.search(log.read_bytes())[1].decode()
            with connect(f"{server}/session", proxy=None, max_size=None) as socket:
                yield TouchScreen(socket)
        finally:
            process.terminate()


class TouchScreen:
    """One tab over WebDriver BiDi, with the few methods of a Playwright page that a test by touch needs."""

    def __init__(self, socket):
        self._socket = socket
        self._numbers = itertools.count()
        self._ask("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self._tab = self._ask("browsingContext.create", type="tab")["context"]

    def set_viewport_size(self, size):
        self._ask("browsingContext.setViewport", context=self._tab, viewport=size)

    def goto(self, url):
        self._ask("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, function, argument=None):
        expression = f"Promise.resolve(({function})({json.dumps(argument)})).then(own => JSON.stringify(own ?? null))"
        answer = self._ask("script.evaluate", expression=expression, target={"context": self._tab}, awaitPromise=True)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def wait_for_function(self, function):
        eventually(lambda: self.evaluate(function))

    def inner_text(self, selector):
        return self.evaluate("selector => document.querySelector(selector).innerText", selector)

    def touch(self, fingers):
        self._ask("input.performActions", context=self._tab, actions=[_finger(*own) for own in enumerate(fingers)])

    def _ask(self, method, **parameters):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        answer = next(message for message in map(json.loads, self._socket) if message.get("id") == number)
        assert answer["type"] == "success", answer
        return answer["result"]


def _finger(number, places):
    first, *others = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in places)
    actions = [first, {"type": "pointerDown", "button": 0}, *others, {"type": "pointerUp", "button": 0}]
    return {"type": "pointer", "id": f"finger {number}", "parameters": {"pointerType": "touch"}, "actions": actions}
