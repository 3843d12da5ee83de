import numpy as np
import pandas as pd
import pytest

from sb3_semioffline import UserError, backtest_runs, orders_for, train


def holdings_on(result, row):
    """The backtest's account as a broker would show it."""
    market, account = result.agent.simulator.market, result.agent.account
    shares = account.shares[row] / market.unit[result.agent.days[row]]
    return {t: s for t, s in zip(market.tickers, shares, strict=True) if s} | {"cash": account.cash[row]}


@pytest.mark.parametrize("row", [0, 20, 60, 120])  # the late listing is row 40, and the dividend row 90
def test_orders_are_the_backtests(run, bars, row):
    result = backtest_runs(run, classical=False)
    date, market = result.agent.dates[row], result.agent.simulator.market
    today = bars[bars["date"] == date].set_index("ticker")
    orders = orders_for(run, holdings_on(result, row), data=bars[bars["date"] <= date])
    table = orders.table.set_index("ticker")
    placed = pd.Series(result.agent.orders[row] / market.unit[result.agent.days[row]], market.tickers)
    assert orders.date == date and list(table.index) == list(today.index) and table["shares"].any()
    assert table["target_weight"].to_numpy() == pytest.approx(
        result.targets.loc[date, table.index].to_numpy(), abs=1e-9
    )
    assert table["shares"].to_numpy() == pytest.approx(placed[table.index].to_numpy(), abs=1e-6)
    assert table["price"].to_numpy() == pytest.approx(today["close"].to_numpy())
    value = table["shares"] * table["price"]
    assert value.sum() + 0.001 * value.abs().sum() <= holdings_on(result, row)["cash"] + 1e-6


def test_lots_and_an_ensemble(bars_file, tmp_path):
    settings = {"folder": tmp_path, "n_timesteps": 1000, "hyperparams": {"validation": None, "learning_rate": 0.05}}
    runs = [
        train("hindsight", "Portfolio-v0", seed=s, env_kwargs={"data": bars_file, "lot": 100}, **settings)
        for s in (0, 1)
    ]
    first, second, both = (orders_for(r, {"cash": 1e6}, as_of="2002-06-03").table for r in (*runs, runs))
    assert both["shares"].any() and not (both["shares"] % 100).any()
    assert not np.allclose(first["target_weight"], second["target_weight"])
    first, second, both = (orders_for(r, {"cash": 1e6}, as_of=runs[0].data["test"][0]).table for r in (*runs, runs))
    assert np.allclose(both["target_weight"], (first["target_weight"] + second["target_weight"]) / 2)
    result = backtest_runs(runs, classical=False)
    assert len(result.members.columns) == result.trials == 2 and "Each run alone" in result.findings()[-1]


def test_messages(run, bars, cli, tmp_path):
    holdings = tmp_path / "holdings.csv"
    holdings.write_text("ticker,shares\nA000,10\nGOLD,5\ncash,1000\n")
    code, out, _ = cli("orders", run.path, "--holdings", holdings, "--out", tmp_path / "orders.csv")
    assert code == 0 and "close of 2002-09-06" in out and "left alone: GOLD" in out and "prices are stale" in out
    assert list(pd.read_csv(tmp_path / "orders.csv")) == ["ticker", "shares", "price", "target_weight"]
    assert "overwrite" in cli("orders", run.path, "--holdings", holdings, "--out", holdings)[2]
    refusals = {
        "cash": {"holdings": {"A000": 1}},
        "stale": {"as_of": "2003-01-01"},
        "A004, which the model needs": {"data": bars[bars["ticker"] != "A004"]},
        "indicators need": {"data": bars.iloc[-600:-300]},
    }
    for message, arguments in refusals.items():
        with pytest.raises(UserError, match=message):
            orders_for(run, **{"holdings": {"cash": 1}} | arguments)
