"""A plugin that names each test that was skipped or never reached, for gpu-check's report."""

import collections

import pytest


class LeftOut:
    def __init__(self):
        self.reasons = {}

    def _collected(self, ids):
        for test in ids:
            self.reasons.setdefault(test, "the run was stopped first")

    def pytest_collection_finish(self, session):
        self._collected(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids):
        self._collected(ids)

    def pytest_collectreport(self, report):
        if report.skipped:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report):
        if report.skipped and isinstance(report.longrepr, tuple):
            self.reasons[report.nodeid] = report.longrepr[2].removeprefix("Skipped: ")
        elif report.when == "call" or report.failed:
            self.reasons[report.nodeid] = None

    def pytest_terminal_summary(self, terminalreporter):
        groups = collections.defaultdict(list)
        for test, reason in self.reasons.items():
            if reason is not None:
                groups[reason].append(test.removeprefix("tests/python/"))
        for reason, tests in sorted(groups.items()):
            files = sorted({test.partition("::")[0].removesuffix(".py") for test in tests})
            terminalreporter.line(f"Left out: {len(tests)} of {', '.join(files)} ({reason})")
            for name, count in collections.Counter(
                test.partition("[")[0] for test in tests
            ).items():
                terminalreporter.line(
                    f"  Not run: {name}" + (f" ({count} cases)" if count > 1 else "")
                )
