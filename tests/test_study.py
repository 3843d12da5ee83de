"""The study's page holds what its stored cells give, and the study skips those cells."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def study():
    return runpy.run_path(str(ROOT / "benchmarks" / "study.py"))


def test_the_page_holds_the_stored_results(study):
    page = (ROOT / "docs" / "study.md").read_text(encoding="utf-8")
    for table in study["tables"]():
        assert table in page, "paste in the output of: python benchmarks/study.py tables"


def test_finished_cells_are_skipped(study):
    finished = set(study["read_results"]())
    pending = {cell.name for cell in study["pending"]([])}
    assert finished and not finished & pending
    assert finished | pending == {cell.name for cell in study["all_cells"]()}


def test_every_sc_mdp_run_trades_tells_assets_apart_and_keeps_its_values_in_range(study):
    results = [result for name, result in study["read_results"]().items() if "/scmdp_sac/" in name]
    assert results
    for result in results:
        assert "diverged" not in result
        assert result["trades"] > 0 and result["cash"] < 0.9 and result["action_spread"] > 0.05
        assert max(map(abs, result["values"])) < result["value_limit"]
