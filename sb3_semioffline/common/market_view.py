"""
What a policy with ``whole_market`` has beyond its features extractor: the market as a whole, and the prior.

Its action is the sum of three parts, before tanh. Each has a trust of its own.

| part | what it sets | what earns its trust |
|---|---|---|
| The prior | The scores of a low-risk portfolio | Lower risk on the training days; see ``prior.py`` |
| Selection | Further scores, and the pace | A gain on the validation days |
| Timing | The reserve of cash | A far clearer gain, over the training and validation days |
"""

import torch as th
from torch import nn

from sb3_semioffline.common.inputs import N_ACCOUNT, N_RISK, NO_HOLDING, RISK_LIMIT, Inputs, asset_mean
from sb3_semioffline.common.networks import GaussianActor
from sb3_semioffline.common.prior import MarketRisk, prior_scores
from sb3_semioffline.simulation.portfolio_simulator import N_SHARED, PACE

RISK_NAMES = ("excess_volatility", "mean_covariance", "mean_square_covariance", "beta", "residual_volatility")
N_MARKET_RISK = len(RISK_NAMES) - N_RISK
# An asset's input that has shown nothing by itself may still matter together with others, so it is never shut off.
LEAST_RELEVANCE = 0.15
CONSTANT = -1  # the last indicator, `active`, is 1 for every asset that is present
# Random scores cost commission, so a SAC that explores widely learns a slower pace than its mean action should have.
SCORE_REACH = 0.6
PACE_REACH = 0.4
TIMING_GAIN = 5.0  # the reserve holds little cash until it nears 1, and a run has few updates to get there
# In a policy's weights, those that make its timing.
TIMING_WEIGHTS = ("actor.timing.weight", "market_view.market_relevance", "timing_trust")


def prior_trust_of(policy: object) -> float:
    """The share of the prior that a policy holds; 0 for one that cannot."""
    view = getattr(policy, "market_view", None)
    return view.prior_trust.item() if isinstance(view, MarketView) else 0.0


def asset_inputs(inputs: Inputs) -> th.Tensor:
    """Batch x assets x (the indicators, then ``RISK_NAMES``)."""
    return th.cat([inputs.tech, inputs.risk, _market_risk_inputs(MarketRisk.of(inputs), inputs.present)], -1)


def market_inputs(inputs: Inputs) -> th.Tensor:
    """Batch x 1 x indicators: each one's mean over the assets."""
    return asset_mean(inputs.observation["indicators"], inputs.present)


def _market_risk_inputs(risk: MarketRisk, present: th.Tensor) -> th.Tensor:
    """Beta and residual volatility, less their means."""
    both = th.cat([risk.beta, risk.residual_variance.sqrt()], -1).clamp(-RISK_LIMIT, RISK_LIMIT)
    return both - asset_mean(both, present)


class MarketView(nn.Module):
    """
    Scales each input by its relevance, and works out the columns that each asset's state gains.

    :ivar asset_relevance: For each of ``asset_inputs``, from ``LEAST_RELEVANCE`` to 1; see ``relevance.py``
    :ivar market_relevance: For each of ``market_inputs``, from 0 to 1
    :ivar prior_trust: The share of the prior's scores that the policy takes
    :ivar volatility_column: 1 for the indicator ``volatility``, which the prior reads, and 0 for the others
    """

    asset_relevance: th.Tensor
    market_relevance: th.Tensor
    prior_trust: th.Tensor
    volatility_column: th.Tensor

    def __init__(self, n_indicators: int):
        super().__init__()
        self.n_indicators = n_indicators
        self.n_columns = N_MARKET_RISK + n_indicators + 1
        self.register_buffer("asset_relevance", th.full((n_indicators + len(RISK_NAMES),), LEAST_RELEVANCE))
        self.register_buffer("market_relevance", th.zeros(n_indicators))
        self.register_buffer("prior_trust", th.zeros(()))
        self.register_buffer("volatility_column", th.zeros(n_indicators, 1))

    def weighed(self, inputs: Inputs) -> Inputs:
        """The inputs that the features extractor gets."""
        tech, risk, _ = self.asset_relevance.split([self.n_indicators, N_RISK, N_MARKET_RISK])
        return inputs._replace(tech=inputs.tech * tech, risk=inputs.risk * risk, spillover=inputs.spillover * tech)

    def columns(self, inputs: Inputs) -> th.Tensor:
        """``measure``, with each column scaled by its relevance."""
        relevance = th.cat([self.asset_relevance[-N_MARKET_RISK:], self.market_relevance, self.prior_trust[None]])
        return relevance * (self.measure(inputs) if inputs.whole is None else inputs.whole)

    def measure(self, inputs: Inputs) -> th.Tensor:
        """Batch x assets x (beta, residual volatility, the market's inputs, the prior's score)."""
        risk = MarketRisk.of(inputs)
        own = _market_risk_inputs(risk, inputs.present)
        market = market_inputs(inputs).expand(-1, own.shape[1], -1)
        # That indicator is the logarithm of the asset's variance, plus a constant.
        recent_variance = (inputs.observation["indicators"] @ self.volatility_column).exp()
        prior = prior_scores(risk.with_missing_days(recent_variance, inputs.present), inputs.present)
        return th.cat([own, market, prior], -1)


class MarketActor(GaussianActor):
    """
    Adds the prior and timing to an actor that selects among assets. The state ends with ``MarketView.columns``, and
    then the account.

    :param n_shared: An action without a reserve and a pace has no timing
    :param hides_holdings: Whether states come with holdings, which selection must not see. A score that rose with the
        holding would feed on itself until one asset was the whole portfolio, and a SAC's noisy actions never get
        there for it to learn better
    """

    def __init__(self, selection: GaussianActor, n_indicators: int, n_shared: int, hides_holdings: bool):
        super().__init__()
        self.selection = selection
        self.n_indicators = n_indicators
        self.n_shared = n_shared
        self.hides_holdings = hides_holdings
        # One market has few bull and bear spells to learn from, so timing gets no hidden layer. Nor does it get a
        # bias: the input `active` is always 1, and is relevant only if the mean return is clearly measured.
        self.timing = nn.Linear(n_indicators, 1, bias=False)
        nn.init.zeros_(self.timing.weight)

    def gaussian(
        self, state: th.Tensor, present: th.Tensor, trust: th.Tensor | float = 1, timing_trust: th.Tensor | float = 1
    ) -> tuple[th.Tensor, th.Tensor]:
        if self.hides_holdings:
            rest, holding, cash = state.split([state.shape[-1] - N_ACCOUNT, 1, 1], -1)
            state = th.cat([rest, th.full_like(holding, NO_HOLDING), cash], -1)
        mu, log_sigma = self.selection.gaussian(state, present)
        mu = trust * mu
        if self.n_shared != N_SHARED:
            return mu, log_sigma
        market = state[:, 0, -N_ACCOUNT - 1 - self.n_indicators : -N_ACCOUNT - 1]
        reserve = timing_trust * TIMING_GAIN * self.timing(market)
        # The reserve only keeps what the pace has released, so the more cash is wanted, the faster the pace.
        pace = mu[:, PACE:] + reserve.clamp(min=0)
        return th.cat([mu[:, :-N_SHARED], reserve, pace], 1), log_sigma

    def reach(self, mu: th.Tensor) -> th.Tensor:
        reach = th.ones_like(mu[0])
        if self.n_shared == N_SHARED:
            reach[:-N_SHARED] = SCORE_REACH
            reach[PACE] = PACE_REACH
        return reach

    def centre(self, state: th.Tensor) -> th.Tensor:
        return nn.functional.pad(state[..., -N_ACCOUNT - 1], (0, self.n_shared))
