"""One line that says what a run skipped, and why. scripts/test repeats it last, from the file BELAY_TEST_SKIPPED."""

import os
from collections import defaultdict
from pathlib import Path


def summary(reports):
    files = defaultdict(list)
    for report in reports:
        reason = " ".join(report.longrepr[2].removeprefix("Skipped: ").split())
        files[reason].append(Path(report.nodeid.split("::")[0]).name)
    if not files:
        return "No test was skipped."
    groups = sorted(files.items(), key=lambda group: (-len(group[1]), group[0]))
    parts = (f"{len(names)} in {', '.join(sorted(set(names)))} ({reason})" for reason, names in groups)
    return f"Skipped {len(reports)} {'test' if len(reports) == 1 else 'tests'}: {'; '.join(parts)}."


def pytest_terminal_summary(terminalreporter):
    line = summary(terminalreporter.stats.get("skipped", []))
    terminalreporter.write_line(line)
    if path := os.environ.get("BELAY_TEST_SKIPPED"):
        Path(path).write_text(line + "\n")
