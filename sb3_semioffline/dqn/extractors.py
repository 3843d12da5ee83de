"""A small features extractor for the images of a game that scrolls sideways."""

import torch as th
from gymnasium import spaces
from pydantic import SkipValidation
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, checked


class RowCNN(BaseFeaturesExtractor):
    """
    Convolves an image from top to bottom only, and keeps each filter's strongest answer.

    In Flappy Bird a column says when a pipe arrives, but the same scene calls for the same action at any
    height. So each column has its own weights, and all rows share them. That takes a tenth of
    ``NatureCNN``'s arithmetic, and what is learned at one gap holds at every other.

    :param observation_space: Images, as (channels or stacked frames, height, width)
    :param features_dim: The number of filters
    :param row_dim: How many numbers sum up a row
    :param kernel_size: How many rows a filter sees
    """

    @checked
    def __init__(
        self,
        observation_space: SkipValidation[spaces.Box],
        features_dim: Count = 32,
        row_dim: Count = 8,
        kernel_size: Count = 20,
    ):
        super().__init__(observation_space, features_dim)
        shape = observation_space.shape
        if len(shape) != 3 or shape[1] < kernel_size:
            raise UserError(f"RowCNN takes images of at least kernel_size={kernel_size} rows, not the shape {shape}")
        n_channels, _, width = shape
        self.summary = nn.Linear(n_channels * width, row_dim)
        self.filters = nn.Conv1d(row_dim, features_dim, kernel_size)
        self.norm = nn.LayerNorm(features_dim)

    def forward(self, images: th.Tensor) -> th.Tensor:
        rows = images.transpose(1, 2).flatten(start_dim=2)  # (batch, height, channels x width)
        summaries = self.summary(rows).transpose(1, 2)  # (batch, row_dim, height)
        strongest = self.filters(summaries).amax(dim=2)
        return self.norm(strongest)
