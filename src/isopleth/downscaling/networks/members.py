"""From a network's layers and random fields to the members of an ensemble."""

import torch
from torch import Tensor, nn

from isopleth.data.domain import Points
from isopleth.downscaling.lattice import Lattice
from isopleth.downscaling.networks.cells import CellIndex
from isopleth.downscaling.networks.first_guess import FirstGuess
from isopleth.downscaling.networks.noise import SCALES, GridNoise, StationNoise, period_of
from isopleth.model.scaling import Scaling

LAYERS = 3 + SCALES  # for each channel: a shift, a size, a skew, and each scale's share of the variance
REMEMBERED_STEPS = 8
_UNLIFTED = 1.4  # the root of rain that `lift` leaves as it is, and so about keeps the mean
_MOST_MIXING = 2**22  # values; beyond them all cells share one correlation between channels


class Generator(nn.Module):
    """The network says how the guess may be wrong, and each member is one draw of that error.

    Rain is corrected as a square root that may fall below zero, where it is dry. Its unit is a usual `amount`, or
    if it is conserved the block's own, so a drizzle and a cloudburst teach the same thing.
    """

    amount: Tensor  # of each target, and of each input, if it is rain
    input_amount: Tensor
    contrast: Tensor  # of what `read` gives
    mixing: Tensor  # square roots of the correlation between the channels' errors
    texture: Tensor  # log of each scale's usual share of the variance
    persistence: Tensor  # the correlation between errors one step apart
    inflation: Tensor  # a factor on all the noise, and more noise of the largest scale
    lift: Tensor  # added to the root of light rain, to make it as frequent as the truth's
    relative: Tensor
    input_rain: Tensor

    def __init__(self, guess: FirstGuess, lattice: Lattice, conserving: bool, local: bool) -> None:
        super().__init__()
        channels = len(guess.twins)
        inputs = len(guess.contrast)
        self.factor = lattice.factor
        self.period = period_of(lattice)
        self.conserving = conserving
        self.has_rain = guess.target.has_rain
        self.reads_rain = guess.source.has_rain
        self.local = local and channels > 1 and channels**2 * lattice.inside.size <= _MOST_MIXING
        self.noise = GridNoise()
        if isinstance(lattice.domain, Points):
            self.noise = StationNoise(lattice, lattice.domain)
        self.register_buffer("amount", torch.ones(channels, 1, 1))
        self.register_buffer("input_amount", torch.ones(inputs, 1, 1))
        self.register_buffer(
            "inflation", torch.stack([torch.ones(channels, 1, 1), torch.zeros(channels, 1, 1)])
        )
        self.register_buffer("lift", torch.zeros(channels, 1, 1))
        self.register_buffer("contrast", torch.ones(inputs))
        self.register_buffer("persistence", torch.zeros(channels, 1))
        self.register_buffer("texture", torch.zeros(SCALES, channels, 1, 1))
        mixing = (1, channels**2, 1, 1)
        if self.local:
            mixing = (lattice.longitude.size, 1, channels**2, self.factor**2)
        self.register_buffer("mixing", torch.zeros(mixing))
        self.register_buffer("relative", guess.target.rain & guess.shared & conserving, persistent=False)
        self.register_buffer("input_rain", guess.source.rain.clone(), persistent=False)

    def read(self, coarse: Tensor, standard: Tensor) -> Tensor:
        """The input as the network sees it. A logarithm of mm would show nothing of five minutes' rain."""
        if not self.reads_rain:
            return standard
        logarithm = (coarse.clamp(min=0) * (10 / self.input_amount)).log1p() / 2
        return torch.where(self.input_rain, logarithm, standard)

    def unit(self, block_values: Tensor) -> Tensor:
        """The unit of rain in each fine cell, in mm."""
        if not self.conserving:
            return self.amount
        blocks = block_values.repeat_interleave(self.factor, -2).repeat_interleave(self.factor, -1)
        return torch.where(self.relative, blocks.clamp(min=0), self.amount)

    def latent(self, standard: Tensor, scaling: Scaling, block_values: Tensor) -> Tensor:
        """Standardised fields, with rain as the root that the network corrects."""
        if not self.has_rain:
            return standard
        amounts = (standard * scaling.scale + scaling.centre).mul(scaling.rain).clamp(max=20).expm1()
        amounts = amounts / (self.unit(block_values) + 1e-4 * self.amount)
        root = amounts / (amounts.abs() + 0.1).sqrt()
        root = torch.where(self.relative, root.clamp(-1, self.factor), root)
        return torch.where(scaling.rain, root, standard)

    def errors(self, layers: Tensor, place: CellIndex, keys: Tensor, corners: Tensor | None) -> Tensor:
        """(sample, member, channel, y, x), from `layers` (sample, layer, channel, y, x) and the members' `keys`."""
        draws = self._correlated(self._draws(layers[:, 3:], keys, corners), place)
        shift, log_size, skew = layers[:, None, :3].unbind(2)
        size = (3 * (log_size / 3).tanh()).exp()
        skew = 0.25 * skew.tanh()
        return torch.addcmul(shift - size * skew, draws, torch.addcmul(size, size * skew, draws))

    def _draws(self, log_fractions: Tensor, keys: Tensor, corners: Tensor | None) -> Tensor:
        """The scales' random fields, added with the fractions of the variance that the network gives them."""
        memory = self.persistence ** torch.arange(keys.shape[1], device=keys.device)
        corners = keys.new_zeros(1, 2) if corners is None else corners * self.factor
        shape = (log_fractions.shape[3], log_fractions.shape[4])
        fields = self.noise(keys, memory / memory.norm(dim=1, keepdim=True), corners, shape, self.period)
        variances = (self.texture + log_fractions).softmax(1) * self.inflation[0] ** 2 + 1e-12
        largest = (variances[:, -1:] + self.inflation[1] ** 2).sqrt()
        amplitudes = [*variances[:, :-1].sqrt()[:, :, None].unbind(1), largest]
        draws = amplitudes[0] * fields[0]
        for amplitude, field in zip(amplitudes[1:], fields[1:], strict=True):
            draws = torch.addcmul(draws, amplitude, field)
        return draws

    def _correlated(self, draws: Tensor, place: CellIndex) -> Tensor:
        """Independent channels, mixed so that they correlate as the errors do."""
        channels = draws.shape[2]
        if channels == 1:
            return draws
        mixing = place.field(self.mixing, self.factor) if self.local else self.mixing
        mixing = mixing.unflatten(1, (channels, -1))
        sources = draws[:, :, :, None].unbind(2)
        mixed = mixing[:, None, :, 0] * sources[0]
        for k in range(1, channels):
            mixed = torch.addcmul(mixed, mixing[:, None, :, k], sources[k])
        return mixed

    def forward(self, latent: Tensor, scaling: Scaling, block_values: Tensor) -> Tensor:
        """Physical members, from the corrected guesses (sample, member, channel, y, x)."""
        unit = self.unit(block_values).expand(len(latent), -1, -1, -1)[:, None]
        parts = []
        for k, (channel, values) in enumerate(zip(scaling.channels, latent.unbind(2), strict=True)):
            if channel.rain:
                lifted = torch.addcmul(self.lift[k], values, 1 - self.lift[k] / _UNLIFTED)
                parts.append(lifted.relu().square() * unit[:, :, k])
            else:
                parts.append(torch.addcmul(scaling.centre[k], values, scaling.scale[k]))
        return torch.stack(parts, 2)
