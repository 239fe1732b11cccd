"""Drives Debian's Firefox over WebDriver BiDi. Playwright needs a command that it lacks."""

import json
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from support.brokers import free_port, is_listening, wait_for

ENTER = "\ue007"


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def open(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def type(self, keys):
        presses = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": presses}
        self._send("input.performActions", context=self._context, actions=[keyboard])

    def until(self, script):
        asked = {"expression": f"!!({script})", "target": {"context": self._context}}
        wait_for(
            lambda: (
                self._send("script.evaluate", **asked, awaitPromise=False)
                .get("result", {})
                .get("value")
            )
        )

    def _send(self, method, **params):
        """A command that a navigation has cut short gives an empty result."""
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        return json.loads(self._socket.recv(60)).get("result", {})


@contextmanager
def firefox(profile):
    profile.mkdir()
    # A proxy that is not there keeps its own requests from leaving the machine.
    settings = {"network.proxy.type": 1, "network.proxy.socks": "127.0.0.1"}
    settings |= {"network.proxy.socks_port": free_port(), "network.proxy.failover_direct": False}
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in settings.items())
    )
    port = free_port()
    arguments = ["--headless", "--profile", profile, "--remote-debugging-port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["firefox-esr", *arguments], **quiet) as process:
        try:
            wait_for(lambda: is_listening(port))
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
