"""The two state learners, as a features extractor."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn

from sb3_semioffline.common.inputs import (
    N_ACCOUNT,
    N_RISK,
    Inputs,
    Observation,
    asset_mean,
    covariance,
    make_inputs,
)
from sb3_semioffline.errors import UserError

DECODED_RANK = 4


def mlp(n_inputs: int, n_outputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(*create_mlp(n_inputs, n_outputs, [width], nn.SiLU))


def kl_divergence(q: th.Tensor, p: th.Tensor) -> th.Tensor:
    """KL(q, p) between diagonal Gaussians, each given as its (mu, sigma) along the last axis."""
    (mu_q, sigma_q), (mu_p, sigma_p) = q.chunk(2, -1), p.chunk(2, -1)
    ratio = sigma_q / sigma_p
    return (0.5 * (ratio.square() + ((mu_q - mu_p) / sigma_p).square() - 1) - ratio.log()).sum(-1, keepdim=True)


class Gaussian(nn.Module):
    """Maps its input to (mu, sigma). Sigma is bounded, as the KL term is not."""

    def __init__(self, n_inputs: int, latent_dim: int, width: int):
        super().__init__()
        self.net = mlp(n_inputs, 2 * latent_dim, width)

    def forward(self, x: th.Tensor) -> th.Tensor:
        mu, spread = self.net(x).chunk(2, -1)
        return th.cat([mu, spread.contiguous().sigmoid() + 0.05], -1)


def sample(gaussian: th.Tensor) -> th.Tensor:
    mu, sigma = gaussian.chunk(2, -1)
    return th.addcmul(mu, sigma, th.randn_like(mu))


class NonStationaryLearner(nn.Module):
    """Learns from the indicators the latent that explains the covariance (equations 1 and 2)."""

    def __init__(self, n_indicators: int, latent_dim: int, width: int):
        super().__init__()
        self.prior = Gaussian(n_indicators, latent_dim, width)
        self.posterior = Gaussian(N_RISK, latent_dim, width)
        self.decoder = mlp(latent_dim, DECODED_RANK, width)

    def infer(self, inputs: Inputs) -> th.Tensor:
        return self.posterior(inputs.risk)

    def error(self, z: th.Tensor, inputs: Inputs, cov: th.Tensor) -> th.Tensor:
        loadings = self.decoder(z)
        return ((loadings @ loadings.mT - cov).square() * inputs.present.mT).mean(-1, keepdim=True)


class StationaryLearner(nn.Module):
    """Learns from covariance and indicators the latent that explains the indicators' next move (equation 4)."""

    def __init__(self, n_indicators: int, latent_dim: int, width: int):
        super().__init__()
        self.prior = Gaussian(N_RISK + 2 * n_indicators, latent_dim, width)
        self.posterior = Gaussian(2 * n_indicators, latent_dim, width)
        self.decoder = mlp(latent_dim + n_indicators, n_indicators, width)

    def infer(self, inputs: Inputs, offset: th.Tensor) -> th.Tensor:
        return self.posterior(th.cat([offset, inputs.tech], -1))

    def error(self, z: th.Tensor, inputs: Inputs, offset: th.Tensor) -> th.Tensor:
        return (self.decoder(th.cat([z, inputs.tech], -1)) - offset).square().mean(-1, keepdim=True)


class StateLearners(BaseFeaturesExtractor):
    """
    Gives each asset the state (u_ns, u_stnr, account): both priors' (mu, sigma), and its holding.

    :param observation_space: ``indicators`` (N x K), ``covariance`` (N x N) or ``factors`` (N x loadings and
        own variance), and ``account`` (N + 1)
    :param latent_dim: The size of each learner's latent
    :param width: The width of their hidden layers
    :param non_stationary: False replaces this learner by its raw input, the indicators
    :param stationary: False replaces this learner by its raw input, the covariance
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        latent_dim: int = 4,
        width: int = 16,
        non_stationary: bool = True,
        stationary: bool = True,
    ):
        keys = set(getattr(observation_space, "spaces", ()))
        if not {"indicators", "account"} <= keys or not keys & {"factors", "covariance"}:
            raise UserError("this policy needs a Dict observation of indicators, factors or covariance, and account")
        self.n_assets, k = observation_space["indicators"].shape  # type: ignore[misc]
        self.sizes = [2 * latent_dim if non_stationary else k, 2 * latent_dim if stationary else N_RISK + k]
        self.state_dim = sum(self.sizes) + N_ACCOUNT
        super().__init__(observation_space, self.n_assets * self.state_dim)
        self.ns = NonStationaryLearner(k, latent_dim, width) if non_stationary else None
        self.stnr = StationaryLearner(k, latent_dim, width) if stationary else None

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        return self.encode(make_inputs(observations)).flatten(1)

    def encode(self, inputs: Inputs) -> th.Tensor:
        """The state, batch x assets x ``state_dim``. It uses the priors only, since posteriors see tomorrow."""
        u_ns = self.ns.prior(inputs.tech) if self.ns else inputs.tech
        cov = [inputs.risk, inputs.spillover]
        u_stnr = [self.stnr.prior(th.cat([*cov, inputs.tech], -1))] if self.stnr else cov
        return th.cat([u_ns, *u_stnr, inputs.account], -1)

    def losses(self, state: th.Tensor, inputs: Inputs, obs: Observation, tomorrow: th.Tensor) -> dict[str, th.Tensor]:
        """
        Each learner's reconstruction error and KL(posterior, prior).

        :param state: ``encode(inputs)``, which holds the priors
        :param obs: The unmasked observation behind ``inputs``
        :param tomorrow: The next day's indicators
        """
        u_ns, u_stnr, _ = state.split([*self.sizes, N_ACCOUNT], -1)
        terms = {}
        if self.ns:
            q = self.ns.infer(inputs)
            terms["ns_l2"] = self.ns.error(sample(q), inputs, covariance(obs) / inputs.level)
            terms["ns_kl"] = kl_divergence(q, u_ns)
        if self.stnr:
            offset = tomorrow - obs["indicators"]
            q = self.stnr.infer(inputs, offset)
            terms["stnr_l2"] = self.stnr.error(sample(q), inputs, offset)
            terms["stnr_kl"] = kl_divergence(q, u_stnr)
        if not terms:
            return {}
        means = asset_mean(th.cat(list(terms.values()), -1), inputs.present).mean((0, 1))
        return dict(zip(terms, means, strict=True))


def elbo_loss(losses: dict[str, th.Tensor], beta: float) -> th.Tensor | float:
    """L2 + beta KL, summed over the learners."""
    return sum(beta * loss if name.endswith("_kl") else loss for name, loss in losses.items())
