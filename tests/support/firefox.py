"""The system's Firefox, driven over WebDriver BiDi. Playwright drives only its own build."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count

from tests.support.requirements import require

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
WAIT_SECONDS = 60
QUIET = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "app.update.disabledForTesting": True,
}
CONTROL = "\ue009"

_WAIT = """new Promise(function look(resolve) {
  const found = %s;
  if (found) resolve(found);
  else setTimeout(look, 30, resolve);
})"""


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, count()
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.getTree")["contexts"][0]["context"]

    def send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(WAIT_SECONDS))).get("id") != number:
            pass
        assert answer["type"] == "success", answer
        return answer["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def wait_for(self, expression):
        """The expression's value, once it is truthy."""
        return self._evaluate(_WAIT % expression).get("value")

    def click(self, selector):
        element = self._evaluate(_WAIT % f"document.querySelector({json.dumps(selector)})")
        self._evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView(false)")
        origin = {"type": "element", "element": {"sharedId": element["sharedId"]}}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [move, *presses])

    def press(self, *keys):
        down = [{"type": "keyDown", "value": key} for key in keys]
        self._act("key", down + [each | {"type": "keyUp"} for each in reversed(down)])

    def read_clipboard(self):
        """Paste into a box, since a page may not read the clipboard unasked."""
        self._evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
        self.press(CONTROL, "v")
        return self.wait_for("document.activeElement.value")

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])

    def _evaluate(self, expression):
        target = {"context": self.context}
        result = self.send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert result["type"] == "success", result
        return result["result"]


@contextmanager
def firefox(home):
    require(FIREFOX and find_spec("websockets"), "needs Firefox on PATH, and websockets")
    from websockets.sync.client import connect

    preferences = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in QUIET.items())
    (home / "user.js").write_text("".join(preferences))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", home, "--remote-debugging-port=0"]
    env = {**os.environ, "HOME": str(home)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = (re.search(r"BiDi listening on (ws://\S+)", line) for line in process.stderr)
            address = next(filter(None, said))[1]
            with connect(f"{address}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
