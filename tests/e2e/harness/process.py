"""Paths, child processes and waiting."""

import os
import shlex
import subprocess
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
TOOLS = ROOT / ".tools/bin"
CHARTS = ROOT / "tests/e2e/charts"
BELAY = Path(os.environ.get("BELAY", ROOT / "build/belay")).absolute()


def eventually(check, timeout=30):
    """Returns check()'s first true result. A failed assertion counts as not yet."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        late = time.monotonic() > deadline
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if late:
                raise
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def environment(**variables):
    """An environment with none of the user's Helm, Kubernetes or proxy settings."""
    inherited = {name: os.environ[name] for name in ("TMPDIR", "ASAN_OPTIONS", "GOGC") if name in os.environ}
    return {"PATH": f"{TOOLS}:{os.environ['PATH']}", **inherited, **{k: str(v) for k, v in variables.items()}}


def run(command, env=None, expect=0, stdin=""):
    """Runs to the end. `expect` is the exit status to insist on, or None for any."""
    command = [str(word) for word in command]
    result = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=180)
    result.output = result.stdout + result.stderr
    assert expect in (None, result.returncode), (
        f"{shlex.join(command)} exited with {result.returncode}, not {expect}:\n{result.output[-4000:]}"
    )
    return result


class Background(subprocess.Popen):
    """A running child whose output gathers in `output`."""

    def __init__(self, command, env, **options):
        super().__init__(
            [str(word) for word in command],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            **options,
        )
        self._lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.stdout:
            for line in self.stdout:
                self._lines.append(line)

    @property
    def output(self):
        return "".join(self._lines)

    @property
    def running(self):
        return self.poll() is None

    def finish(self, timeout=60):
        """Waits for the end and returns the exit status."""
        status = self.wait(timeout)
        self._reader.join(timeout)
        return status

    def kill(self):
        super().kill()
        self.finish()
