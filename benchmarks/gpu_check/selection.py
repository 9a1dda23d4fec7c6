"""A pytest plugin that keeps the tests that need a GPU, and skips the files whose packages are missing."""

import re
from collections.abc import Generator

import pytest


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = [
        item
        for item in items
        if any(mark.kwargs.get("reason") == "needs a GPU" for mark in item.iter_markers("skipif"))
    ]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if report.failed and (missing := re.search(r"No module named '(?!tracenorm)(\w+)", report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"needs {missing[1]}")
    return report
