"""A downscaling method with its own loss and sampler: a normal distribution in each cell, learnt by its likelihood."""

import torch
from torch import nn

import isopleth


class GaussianErrors(isopleth.Method):
    draws = True  # `predict` gives members
    halo = 1  # it sees one cell far, so tiles need no more of an overlap

    def __init__(self, *, outputs, statics, width=16, **_):
        super().__init__()
        first = nn.Conv2d(outputs + statics, width, 3, padding=1)
        self.layers = nn.Sequential(first, nn.SiLU(), nn.Conv2d(width, 2 * outputs, 1))

    def distribution(self, features):
        """The mean and the log of the spread of the classical start's error."""
        return self.layers(torch.cat([features.detail, features.terrain], 1)).chunk(2, 1)

    def loss(self, features, target, random):
        mean, log_spread = self.distribution(features)
        return log_spread + ((features.residual(target) - mean) / log_spread.exp()).square() / 2

    def predict(self, features, random):
        mean, log_spread = self.distribution(features)
        return features.fields(mean[:, None] + log_spread.exp()[:, None] * features.noise(random))
