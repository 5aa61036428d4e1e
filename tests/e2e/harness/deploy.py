"""belay apply and belay rollback, with the Helm that a test chooses."""

import json
import shlex

from harness.process import BELAY, TOOLS, Background, eventually


class HelmSwitch:
    """A `helm` for belay that runs Helm 3 or 4, notes its calls, and can stand still at one point."""

    def __init__(self, folder):
        self.folder = folder
        self.program = folder / "helm"
        self.program.write_text(
            f"""#!/bin/sh
at={shlex.quote(str(folder))}
hold() {{ [ ! -e "$at/hold-$1" ] || {{ : >"$at/held"; exec sleep 600; }}; }}
echo "$*" >>"$at/calls"
case "$*" in *--dry-run*) hold rendering ;; upgrade*)
  hold before
  [ ! -e "$at/hold-after" ] || {{ "$at/real" "$@"; hold after; }}
esac
exec "$at/real" "$@"
"""
        )
        self.program.chmod(0o755)

    def use(self, major):
        for name in ("real", "calls"):
            (self.folder / name).unlink(missing_ok=True)
        (self.folder / "real").symlink_to((TOOLS / f"helm{major}").resolve())
        self.release()

    def install(self, belay):
        belay.env["BELAY_HELM"] = str(self.program)

    def hold(self, point):
        """`point` is rendering, before or after."""
        (self.folder / f"hold-{point}").touch()

    def await_held(self):
        eventually((self.folder / "held").exists)

    def release(self):
        for path in [*self.folder.glob("hold-*"), *self.folder.glob("held")]:
            path.unlink()

    @property
    def calls(self):
        return (self.folder / "calls").read_text()


class Deployer:
    """Keywords are chart values, on top of `values`. Each method returns the JSON that belay prints."""

    def __init__(self, belay, release, folder):
        self.belay, self.release, self.folder = belay, release, folder
        self.values = {"pvc": True}

    def arguments(self, flags, chart, values):
        file = self.folder / "values.json"
        file.write_text(json.dumps({**self.values, **values}))
        source = chart if isinstance(chart, list) else [chart or self.release.chart]
        return ["apply", self.release.name, *source, "-n", self.release.ns, "-f", file, *flags]

    def apply(self, *flags, chart=None, expect=0, **values):
        arguments = self.arguments(["--yes", "-o", "json", *flags], chart, values)
        return json.loads(self.belay.run(*arguments, expect=expect).stdout)

    def plan(self, *flags, **options):
        return self.apply("--dry-run", *flags, **options)

    def error(self, *flags, chart=None, **values):
        """The message of an apply that fails before it has a plan."""
        return self.belay.run(*self.arguments(["--yes", *flags], chart, values), expect=1).output

    def start(self, *flags, **values):
        return Background([BELAY, *self.arguments(["--yes", *flags], None, values)], self.belay.env)

    def rollback(self, *flags, expect=0):
        result = self.belay.on(self.release, "rollback", "--yes", "-o", "json", *flags, expect=expect)
        return json.loads(result.stdout)

    def operations(self):
        arguments = ["operations", "list", self.release.name, "-n", self.release.ns, "-o", "json"]
        listing = json.loads(self.belay.run(*arguments).stdout)
        return listing.get("operations", [])


def changes(plan):
    """Kind/name to its change."""
    return {f"{c['object']['kind']}/{c['object']['name']}": c for c in plan.get("changes", [])}
