"""The line with which scripts/test ends."""

import os
import sys

import pytest

from harness.process import ROOT, environment, run

E2E = ROOT / "tests/e2e"


def test_with_cgroup_v2_one_line_says_what_was_skipped(tmp_path):
    if os.geteuid() != 0 or run(["unshare", "--mount", "true"], expect=None).returncode != 0:
        pytest.skip("a mount namespace needs root")
    as_on_v2 = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs && mkdir /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$@"', "sh")
    suite = (sys.executable, "-m", "pytest", "-c", E2E / "pytest.ini", "--numprocesses=1", f"--basetemp={tmp_path}/run")

    variables = environment(BELAY_TEST_SKIPPED=tmp_path / "skipped")
    output = run([*as_on_v2, *suite, E2E / "test_node.py", E2E / "test_real_longhorn.py"], variables).stdout

    (line,) = (tmp_path / "skipped").read_text().splitlines()
    assert line in output.splitlines()
    assert " in test_node.py (this host cannot run a node: it needs cgroup v1, and this host has cgroup v2)" in line
    assert " in test_real_longhorn.py (BELAY_TEST_LONGHORN_CHART is not set)" in line
    assert f" {line.split()[1]} skipped in " in output.splitlines()[-1]
