"""
The SC-MDP paper's two state learners, as a features extractor.

Each is a conditional variational autoencoder. Its posterior sees the thing to be explained, and its decoder
rebuilds that thing from a latent z. Its prior must guess the same z from today's observation alone. The prior's
(mu, sigma) is the state that the agent acts on.
"""

from collections.abc import Callable, Iterator

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_semioffline.common.extractors import AssetExtractor, indicators_shape
from sb3_semioffline.common.inputs import N_RISK, Inputs, asset_mean, covariance

Activation = Callable[[], nn.Module]

DECODED_RANK = 4  # the covariance is rebuilt from this many loadings an asset
MIN_SIGMA = 0.05  # the KL term grows without bound as a sigma nears zero


def mlp(n_inputs: int, n_outputs: int, hidden: list[int], activation_fn: Activation) -> nn.Sequential:
    """Linear layers with an activation between them. With ``n_outputs`` of 0 it ends at the last hidden layer."""
    return nn.Sequential(*create_mlp(n_inputs, n_outputs, hidden, activation_fn))  # type: ignore[arg-type]


class Gaussian(nn.Module):
    """Maps its input to a diagonal Gaussian, given as mu and then sigma along the last axis."""

    def __init__(self, n_inputs: int, latent_dim: int, hidden: list[int], activation_fn: Activation):
        super().__init__()
        self.net = mlp(n_inputs, 2 * latent_dim, hidden, activation_fn)

    def forward(self, features: th.Tensor) -> th.Tensor:
        mu, spread = self.net(features).chunk(2, -1)
        sigma = spread.contiguous().sigmoid() + MIN_SIGMA  # sigmoid is several times quicker on contiguous memory
        return th.cat([mu, sigma], -1)


def sample(gaussian: th.Tensor) -> th.Tensor:
    """A draw from a Gaussian's (mu, sigma), through which gradients flow."""
    mu, sigma = gaussian.chunk(2, -1)
    return mu + sigma * th.randn_like(mu)


def kl_divergence(q: th.Tensor, p: th.Tensor) -> th.Tensor:
    """KL(q, p) between two Gaussians' (mu, sigma), as an axis of length 1."""
    mu_q, sigma_q = q.chunk(2, -1)
    mu_p, sigma_p = p.chunk(2, -1)
    ratio = sigma_q / sigma_p
    distance = (mu_q - mu_p) / sigma_p
    return (0.5 * (ratio.square() + distance.square() - 1) - ratio.log()).sum(-1, keepdim=True)


class NonStationaryLearner(nn.Module):
    """From the fast-changing indicators, guesses the latent that explains the slow covariance (equations 1, 2)."""

    def __init__(self, n_indicators: int, latent_dim: int, hidden: list[int], activation_fn: Activation):
        super().__init__()
        self.prior = Gaussian(n_indicators, latent_dim, hidden, activation_fn)
        self.posterior = Gaussian(N_RISK, latent_dim, hidden, activation_fn)
        self.decoder = mlp(latent_dim, DECODED_RANK, hidden, activation_fn)

    def infer(self, inputs: Inputs) -> th.Tensor:
        """The posterior q(z | covariance)."""
        return self.posterior(inputs.risk)

    def error(self, z: th.Tensor, inputs: Inputs, target: th.Tensor) -> th.Tensor:
        """For each asset, the mean squared error of its row of the covariance ``target``, as rebuilt from z."""
        loadings = self.decoder(z)
        squared_errors = (loadings @ loadings.mT - target).square()
        return (squared_errors * inputs.present.mT).mean(-1, keepdim=True)


class StationaryLearner(nn.Module):
    """From covariance and indicators, guesses the latent that explains the indicators' next move (equation 4)."""

    def __init__(self, n_indicators: int, latent_dim: int, hidden: list[int], activation_fn: Activation):
        super().__init__()
        self.prior = Gaussian(N_RISK + 2 * n_indicators, latent_dim, hidden, activation_fn)
        self.posterior = Gaussian(2 * n_indicators, latent_dim, hidden, activation_fn)
        self.decoder = mlp(latent_dim + n_indicators, n_indicators, hidden, activation_fn)

    def infer(self, inputs: Inputs, offset: th.Tensor) -> th.Tensor:
        """The posterior q(z | today's indicators, their ``offset`` to tomorrow's)."""
        return self.posterior(th.cat([offset, inputs.tech], -1))

    def error(self, z: th.Tensor, inputs: Inputs, offset: th.Tensor) -> th.Tensor:
        """For each asset, the mean squared error of the ``offset``, as rebuilt from z and today's indicators."""
        rebuilt = self.decoder(th.cat([z, inputs.tech], -1))
        return (rebuilt - offset).square().mean(-1, keepdim=True)


class StateLearners(AssetExtractor):
    """
    Gives each asset the state (u_ns, u_stnr, account): both priors' (mu, sigma), and its holding.

    :param observation_space: ``indicators`` (N x K), ``covariance`` (N x N) or ``factors`` (N x loadings and
        own variance), and ``account`` (N + 1)
    :param latent_dim: The size of each learner's latent
    :param width: The width of their hidden layers
    :param non_stationary: False replaces this learner by its raw input, the indicators
    :param stationary: False replaces this learner by its raw input, the covariance
    :param centred: Whether to subtract the market's mean from the indicators
    :param activation_fn: The hidden layers' activation
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        latent_dim: int = 4,
        width: int = 16,
        non_stationary: bool = True,
        stationary: bool = True,
        centred: bool = True,
        activation_fn: Activation = nn.SiLU,
    ):
        _, n_indicators = indicators_shape(observation_space)
        self.ns_dim = 2 * latent_dim if non_stationary else n_indicators
        self.stnr_dim = 2 * latent_dim if stationary else N_RISK + n_indicators
        super().__init__(observation_space, self.ns_dim + self.stnr_dim, centred)
        architecture = (n_indicators, latent_dim, [width], activation_fn)
        self.ns = NonStationaryLearner(*architecture) if non_stationary else None
        self.stnr = StationaryLearner(*architecture) if stationary else None

    def _states(self, inputs: Inputs) -> list[th.Tensor]:
        """u_ns, then u_stnr. They come from the priors alone, since a posterior sees tomorrow."""
        u_ns = self.ns.prior(inputs.tech) if self.ns else inputs.tech
        if self.stnr is None:
            return [u_ns, inputs.risk, inputs.spillover]
        u_stnr = self.stnr.prior(th.cat([inputs.risk, inputs.spillover, inputs.tech], -1))
        return [u_ns, u_stnr]

    def describe(self, inputs: Inputs) -> th.Tensor:
        return th.cat(self._states(inputs), -1)

    def encode(self, inputs: Inputs) -> th.Tensor:
        return th.cat([*self._states(inputs), inputs.account], -1)  # as the parent's, with one copy in place of two

    def losses(self, state: th.Tensor, inputs: Inputs, tomorrow: th.Tensor) -> dict[str, th.Tensor]:
        """
        Each learner's reconstruction error and KL(posterior, prior), as ``ns_l2``, ``ns_kl``, ``stnr_l2``, ``stnr_kl``.

        :param state: It starts with ``encode(inputs)``, which holds the priors; as rows, or flattened
        :param tomorrow: The next day's indicators
        """
        rows = state.reshape(*inputs.present.shape[:2], -1)
        terms = {}
        if self.ns:
            prior = rows[..., : self.ns_dim]
            posterior = self.ns.infer(inputs)
            target = covariance(inputs.observation) / inputs.mean_variance
            terms["ns_l2"] = self.ns.error(sample(posterior), inputs, target)
            terms["ns_kl"] = kl_divergence(posterior, prior)
        if self.stnr:
            prior = rows[..., self.ns_dim : self.ns_dim + self.stnr_dim]
            # Asked for tomorrow's indicators themselves, the decoder would learn to copy today's.
            offset = tomorrow - inputs.observation["indicators"]
            posterior = self.stnr.infer(inputs, offset)
            terms["stnr_l2"] = self.stnr.error(sample(posterior), inputs, offset)
            terms["stnr_kl"] = kl_divergence(posterior, prior)
        if not terms:
            return {}
        # All terms are averaged in one call, as small tensors cost by the call.
        means = asset_mean(th.cat(list(terms.values()), -1), inputs.present).mean((0, 1))
        return dict(zip(terms, means, strict=True))

    def plain_parameters(self) -> Iterator[nn.Parameter]:
        # Only a subclass has any.
        return (parameter for name, parameter in self.named_parameters() if not name.startswith(("ns.", "stnr.")))


def active_learners(extractor: AssetExtractor) -> StateLearners | None:
    """The extractor, if it has a state learner to train."""
    return extractor if isinstance(extractor, StateLearners) and (extractor.ns or extractor.stnr) else None


def elbo_loss(losses: dict[str, th.Tensor], beta: float) -> th.Tensor | float:
    """L2 + beta KL, summed over the learners' ``losses``."""
    return sum(beta * loss if name.endswith("_kl") else loss for name, loss in losses.items())
