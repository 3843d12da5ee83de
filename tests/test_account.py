import numpy as np
import pytest
import torch as th
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sb3_semioffline.simulation.account import Quotes, mark, settle

N = 4
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def vectors(low, high):
    return arrays(np.float64, N, elements=st.floats(low, high, allow_subnormal=False))


days = st.lists(st.tuples(vectors(-300, 300), vectors(0.01, 500), vectors(0.01, 500), arrays(bool, N)), max_size=5)


def test_a_day_worked_out_by_hand():
    before = mark(np.array([100.0]), np.array([10.0, 0.0, 0.0]), np.array([10.0, 20.0, 5.0]))
    quotes = Quotes(np.array([11.0, 20.0, 5.0]), np.ones(3, bool), np.array([12.0, 22.0, 4.0]))
    result = settle(before, np.array([-5.0, 10.0, 20.0]), quotes, 0.01)
    # The sale brings 54.45, and the purchases would cost 303: both shrink to 154.45 / 303.
    share = 154.45 / 303
    assert result.traded == pytest.approx([-5, 10 * share, 20 * share])
    assert result.account.cash == pytest.approx([0], abs=1e-9)
    assert result.account.wealth == pytest.approx([60 + 220 * share + 80 * share])
    assert result.credit == pytest.approx(np.array([60 - 100 + 54.45, 18 * share, -21 * share]) / 200)


@quick
@given(days, st.floats(0, 0.05), st.sampled_from([None, 1.0, 100.0]))
def test_solvent_and_reconciled(days, cost, lot):
    account, cash, shares = mark(np.array([1e4]), np.zeros(N), np.ones(N)), 1e4, np.zeros(N)
    for orders, price, close, tradable in days:
        orders = orders if lot is None else np.trunc(orders / lot) * lot
        result = settle(account, orders, Quotes(price, tradable, close, lot), cost)
        cash -= result.traded @ price + cost * abs(result.traded) @ price
        shares = shares + result.traded
        assert result.account.cash >= 0 and (result.account.shares >= 0).all()
        assert not result.traded[~tradable].any()
        assert (abs(result.traded) <= abs(orders) * (1 + 1e-8)).all() and (result.traded * orders >= 0).all()
        assert result.account.wealth == pytest.approx([cash + shares @ close], rel=1e-7)
        assert result.credit.sum() == pytest.approx(result.account.wealth[0] / account.wealth[0] - 1, 1e-7, 1e-7)
        account = result.account


@quick
@given(days, st.floats(0, 0.02), st.floats(0, 0.02))
def test_higher_costs_never_help_the_same_trades(days, cost, more):
    wealth = []
    for rate in (cost, cost + more):
        account = mark(np.array([1e8]), np.zeros(N), np.ones(N))  # enough cash for every order
        for orders, price, close, tradable in days:
            account = settle(account, orders, Quotes(price, tradable, close), rate).account
        wealth.append(account.wealth[0])
    assert wealth[1] <= wealth[0]


@quick
@given(vectors(-300, 300), vectors(0.01, 500), st.permutations(range(N)), st.sampled_from([None, 1.0]))
def test_no_ticker_is_favoured_when_cash_runs_short(orders, price, order, lot):
    assume(lot is None or len(set(price)) == N)  # between equals, a last lot has to go to one of them
    orders = orders if lot is None else np.trunc(orders)

    def traded(orders, price):
        account = mark(np.array([50.0]), np.ones(N), price)
        return settle(account, orders, Quotes(price, np.ones(N, bool), price, lot), 0.001).traded

    assert traded(orders[order], price[order]) == pytest.approx(traded(orders, price)[order], abs=1e-9)


def test_torch_agrees_with_numpy_and_with_finite_differences():
    rng = np.random.default_rng(0)
    cash, shares, price, close = (rng.uniform(1, 9, shape) for shape in [(3, 1), (3, N), (3, N), (3, N)])
    orders = rng.uniform(-4, 9, (3, N))

    def wealth(orders, convert=th.tensor):
        quotes = Quotes(convert(price), convert(price > 0), convert(close))
        return settle(mark(convert(cash), convert(shares), convert(price)), orders, quotes, 0.001).account.wealth

    assert wealth(th.tensor(orders)).numpy() == pytest.approx(wealth(orders, np.array))
    assert th.autograd.gradcheck(wealth, th.tensor(orders, requires_grad=True))
