"""The manual's code runs, its links lead somewhere, and its reference is that of the docstrings."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sb3_semioffline as so

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("extending.md", "equal weight after costs.*after costs.*Orders decided.*out of sample.*Nothing was placed"),
        ("mandate.md", r"60% JNJ \+ 40% XOM after costs"),
        ("evaluation.md", "^$"),
        ("envs.md", "^$"),
    ],
)
def test_a_pages_code_runs(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "page.py").write_text(python_of(page), "utf-8")
    assert "sb3_semioffline" in script.read_text("utf-8")
    runpy.run_path(str(script))
    assert re.search(printed, capsys.readouterr().out, re.DOTALL)


def test_the_worked_example_of_an_action():
    close = pd.DataFrame({"A": 10.0, "B": 20.0}, pd.bdate_range("2020-01-01", periods=400))
    env = so.make_vec_env("Portfolio-v0", data=close, commission=0)
    env.reset()
    env.step(so.action_for([[0.6, 0.2]]))
    assert env.step(np.array([[0, 0.19, 0.25, 0]]))[0]["account"][0] == pytest.approx([0.6, 0.325, 0.075], abs=2e-4)


def test_the_api_reference_is_up_to_date_and_has_every_export():
    reference = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["reference"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == reference, "run make docs"
    assert set(so.__all__) <= set(re.findall(r"^### (\w+)$", reference, re.MULTILINE))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@pytest.mark.parametrize("script", ["captures", "arena"])
def test_the_results_page_holds_the_stored_cells(script, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(so, "register_algorithm", lambda *_: None)  # the arena's would outlast this test
    table = runpy.run_path(str(ROOT / "benchmarks" / f"{script}.py"))["table"]()
    assert table in (ROOT / "docs" / "results.md").read_text("utf-8"), f"paste in the output of {script}.py"
