"""The hash that tells one set of prices from another."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_semioffline.data.prices import Prices

FORMAT_1_RUN = Path(__file__).parent / "fixtures" / "format_1"


def table(*values):
    return pd.DataFrame({"A": values, "B": 1.0}, pd.bdate_range("2024-01-01", periods=len(values)))


def test_different_prices_have_different_digests():
    plain = Prices(table(1.0, 2.0), table(1.0, 2.0))
    other = table(3.0, 4.0)
    different = [
        plain,
        replace(plain, volume=table(5.0, 0.0)),
        replace(plain, volume=table(5.0, np.nan)),
        replace(plain, open=other),
        replace(plain, high=other),
        replace(plain, extras={"earnings": other}),
        replace(plain, extras={"sales": other}),
    ]
    assert len({prices.digest() for prices in different}) == len(different)


def test_the_digest_does_not_depend_on_how_values_are_stored(tmp_path):
    close = table(1.0, 2.0, 3.0)
    prices = Prices(close, close, volume=table(0.0, np.nan, 1.0))
    other_bits = replace(prices, volume=table(-0.0, -np.nan, 1.0), source="another file")
    row_major = prices.map(lambda t: pd.DataFrame(np.ascontiguousarray(t), t.index, t.columns, copy=False))
    prices.save(tmp_path / "prices.npz")
    for same in (other_bits, row_major, Prices.load(tmp_path / "prices.npz")):
        assert same.digest() == prices.digest()


def test_a_run_of_format_1_still_verifies():
    prices = Prices.load(FORMAT_1_RUN / "prices.npz")
    assert f"sha256: {prices.format_1_digest()}" in (FORMAT_1_RUN / "config.yml").read_text()
