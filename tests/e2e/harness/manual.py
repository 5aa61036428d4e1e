"""Runs the `console` blocks of a page of the manual, and compares their output with what the page shows.

In such a block, a line that begins with "$ " is a command, which a backslash continues. The lines after it are its output.
With BELAY_UPDATE_DOCS=1, output that differs is written into the page, and fails nothing.
"""

import difflib
import os
import re
import subprocess
import time
from dataclasses import dataclass

from harness.process import ROOT

UPDATE = os.environ.get("BELAY_UPDATE_DOCS") == "1"
BLOCK = re.compile(r"^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

# These change nothing, so they may be repeated until the cluster has caught up with the command before.
READS = re.compile(r"kubectl get |helm list |belay (status|coverage|history|trash(?! empty)) |.* --dry-run$")
SECONDS_TO_CATCH_UP = 3 if UPDATE else 20

TIMES = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.]+Z"  # RFC 3339
    r"|\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4}"  # Helm's
    r"|^[IWE]\d{4} [\d:.]+ +\d+",  # klog's, with the process id
    re.MULTILINE,
)
GENERATED = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"  # a UID
    r"|\bdb-[a-z0-9]{5}\b"  # a permit's name
    r"|^[A-Za-z0-9+/]{22}==$",  # the example's password
    re.MULTILINE,
)


class Masks:
    """Hides what differs between runs. Generated names are numbered, so a page that shows one twice means the same one."""

    def __init__(self, names=()):
        self._names = dict(names)

    def lines(self, text):
        names = self._names
        text = GENERATED.sub(lambda found: names.setdefault(found[0], f"<generated {len(names) + 1}>"), text)
        return TIMES.sub("<time>", re.sub(r"(?m)^Digest: [0-9a-f]{64}$", "Digest: <digest>", text)).splitlines()

    def copy(self):
        return Masks(self._names)


@dataclass
class Step:
    command: str
    shown: str
    span: tuple  # Of `shown` in the page.
    real: str = ""


class Page:
    """With `ns`, the commands run in that namespace where the page says `shop`."""

    def __init__(self, path, env, ns="shop"):
        self.path, self._env, self._ns = ROOT / path, env, ns
        self._text = self.path.read_text()
        self._steps = [
            Step(step[1], step[2], step.span(2))
            for block in BLOCK.finditer(self._text)
            for step in STEP.finditer(self._text, *block.span(1))
        ]
        assert self._steps, f"{path} has no console block"
        self._done = 0
        self._shown_masks, self._real_masks = Masks(), Masks()
        self._differences = []

    def run_through(self, words):
        """Runs the next commands, up to and including the first that has these words."""
        ahead = [index for index in range(self._done, len(self._steps)) if words in self._steps[index].command]
        assert ahead, f"{self.path.name} has no further command with {words!r}"
        while self._done <= ahead[0]:
            self._run_next()

    def finish(self):
        """Runs the remaining commands, and fails if any output differed."""
        while self._done < len(self._steps):
            self._run_next()
        if not self._differences:
            return
        assert UPDATE, "\n".join(
            [f"{self.path.name} shows other output. To write the real one into it, set BELAY_UPDATE_DOCS=1.", *self._differences]
        )
        text = self._text
        # Every output is replaced, so that the generated names agree with each other.
        for step in reversed(self._steps):
            text = text[: step.span[0]] + step.real + text[step.span[1] :]
        self.path.write_text(text)

    def _run_next(self):
        step = self._steps[self._done]
        self._done += 1
        shown = self._shown_masks.lines(step.shown)
        deadline = time.monotonic() + (SECONDS_TO_CATCH_UP if READS.match(step.command) else 0)
        while True:
            status, step.real = self._execute(step.command)
            if self._real_masks.copy().lines(step.real) == shown or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        assert bool(status) == ("belay refused to" in step.real), f"`{step.command}` exited with {status}:\n{step.real}"
        real = self._real_masks.lines(step.real)
        if real != shown:
            self._differences += [f"$ {step.command}", *difflib.unified_diff(shown, real, "shown", "real", lineterm="")]

    def _execute(self, command):
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", command.replace("shop", self._ns)],
            cwd=ROOT / "deploy",
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
        )
        lines = result.stdout.replace(self._ns, "shop").rstrip().splitlines()
        return result.returncode, "".join(f"{line.rstrip()}\n" for line in lines)
