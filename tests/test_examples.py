import re
import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
# The steps to train for, and what the script must print.
EXPECTED = {
    "scmdp_from_python": (160, "out of sample.*equal weight after costs"),
    "csv_to_orders": (512, r"Orders decided at the close of 2011-07-01.*A009"),
    "custom_feature": (512, "'centred_mean' looks ahead.*pass feature 'below_high'(?!.*FAIL)"),
    "funds_60_40": (1008, r"60% US \+ 40% BONDS after costs.*next decision is due at the first close on or after"),
    "small_account": (1024, r"trades a year, which cost 0\.\d\d% of the account.*a fee of 1, decided weekly"),
    "market_neutral": (1024, r"cash after costs.*Orders decided.* sell "),
    "dqn_trading": (64, "report.html"),
    "flappy_bird": (256, r"Pipes passed: \[\d+\]"),
    "tqc": (160, "equal weight after costs"),
    "with_rl_zoo3": (160, "Saving to.*scmdp_sac.*Saving to.*dqn.*Saving to.*ppo"),
    "recommendation": (1600, r"even layout: \+0\.[3-9]"),
}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(script, tmp_path, monkeypatch, capsys):
    steps, pattern = EXPECTED[script.stem]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script), str(steps)])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(pattern, capsys.readouterr().out, re.DOTALL)


def test_the_notebook_goes_from_prices_to_orders(tmp_path):
    notebook = nbformat.read(EXAMPLES / "prices_to_orders.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output]
    assert all("<table" in data["text/html"] for data in shown)
    pattern = "sharpe_difference.*is better than.*What drives.*never seen.*Orders decided.* buy "
    assert re.search(pattern, "".join(data["text/plain"] for data in shown), re.DOTALL)
