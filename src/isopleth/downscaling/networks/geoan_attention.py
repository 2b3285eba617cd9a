"""GeoAN's cross-attention, in which terrain asks and weather answers. Tensors are (sample, y, x, channel)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.model.compiled import compiling_for_cpu, stored

_LARGEST_SCALE = 100.0
_POSITION_WIDTH = 32
# In one call: fused kernels launch a block for each window, along an axis that CUDA limits to this.
MOST_WINDOWS = 65_535
MOST_CELLS_SIDE_BY_SIDE = 16  # in a window


def _partition(x: Tensor, window: tuple[int, int], heads: int) -> Tensor:
    """(sample × window, head, cell, feature), of a field that is a whole number of windows."""
    samples, rows, columns, channels = x.shape
    height, width = window
    features = channels // heads
    x = x.reshape(samples, rows // height, height, columns // width, width, heads, features)
    return x.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, heads, height * width, features)


def _merge(x: Tensor, window: tuple[int, int], shape: torch.Size) -> Tensor:
    """The inverse of `_partition`."""
    height, width = window
    samples, rows, columns, _ = shape
    x = x.reshape(samples, rows // height, columns // width, x.shape[1], height, width, x.shape[3])
    return x.permute(0, 1, 4, 2, 5, 3, 6).reshape(shape)


def _attend_side_by_side(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """Attention with one window in each lane of a CPU's vectors, since a small window's own products cannot fill them.

    It is for the compiler, which sums the terms without storing them.
    """
    wide = torch.promote_types(values.dtype, torch.float32)
    q, k, v = (stored(x.movedim(0, -1).to(wide)) for x in (queries, keys, values))
    scores = (q[:, :, None] * k[:, None]).sum(-2)  # (head, query, key, window)
    if bias is not None:
        scores = scores + bias.movedim(0, -1)
    answers = (scores.softmax(-2)[..., None, :] * v[:, None]).sum(2)
    return stored(answers).movedim(-1, 0).to(values.dtype)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """Attention within each of any number of windows. `bias` has a row for each window, or one for all."""
    if compiling_for_cpu(queries) and queries.shape[2] <= MOST_CELLS_SIDE_BY_SIDE:
        return _attend_side_by_side(queries, keys, values, bias)
    answers = []
    for start in range(0, len(queries), MOST_WINDOWS):
        part = slice(start, start + MOST_WINDOWS)
        mask = bias if bias is None or len(bias) == 1 else bias[part]
        answers.append(
            F.scaled_dot_product_attention(queries[part], keys[part], values[part], mask, scale=1.0)
        )
    return answers[0] if len(answers) == 1 else torch.cat(answers)


class _PositionBias(nn.Module):
    """A bias for each pair of cells in a window, from an MLP of their offset on a logarithmic scale."""

    offsets: Tensor
    pairs: Tensor

    def __init__(self, side: int, heads: int) -> None:
        super().__init__()
        # A bias in the last layer would cancel in the softmax.
        self.mlp = nn.Sequential(
            nn.Linear(2, _POSITION_WIDTH), nn.SiLU(), nn.Linear(_POSITION_WIDTH, heads, bias=False)
        )
        steps = torch.arange(1.0 - side, side)
        offsets = torch.cartesian_prod(steps, steps)
        cells = torch.cartesian_prod(torch.arange(side), torch.arange(side))
        apart = cells[:, None] - cells + side - 1
        self.register_buffer("offsets", offsets.sign() * offsets.abs().log1p(), persistent=False)
        self.register_buffer("pairs", apart[..., 0] * (2 * side - 1) + apart[..., 1], persistent=False)

    def forward(self) -> Tensor:
        return self.mlp(self.offsets).T[:, self.pairs]


class WindowAttention(nn.Module):
    """Cosine attention within windows whose lattice starts `shift` cells before the field.

    The field is padded, not rolled, and the padding is masked: no window joins opposite edges.
    """

    def __init__(self, window: tuple[int, int], heads: int, shift: int = 0) -> None:
        super().__init__()
        self.window = window
        self.heads = heads
        self.shift = shift
        self.log_scale = nn.Parameter(torch.full((heads,), math.log(10.0)))
        self.position = _PositionBias(window[0], heads) if window[0] == window[1] else None

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Queries and keys have unit length in each head."""
        samples, rows, columns, _ = values.shape
        shift = self.shift
        height, width = self.window
        padding = (0, 0, shift, -(columns + shift) % width, shift, -(rows + shift) % height)
        bias = None if self.position is None else self.position()[None]
        if any(padding):
            outside = F.pad(values.new_zeros(1, rows, columns, 1), padding, value=-torch.inf)
            mask = _partition(outside, self.window, 1).mT
            bias = (mask if bias is None else bias + mask).repeat(samples, 1, 1, 1)
            queries, keys, values = (F.pad(x, padding) for x in (queries, keys, values))
        scale = self.log_scale.clamp(max=math.log(_LARGEST_SCALE)).exp()
        queries = queries * scale.repeat_interleave(queries.shape[-1] // self.heads)
        queries = queries.to(values.dtype).expand_as(values)
        q, k, v = (_partition(x, self.window, self.heads) for x in (queries, keys.to(values.dtype), values))
        bias = None if bias is None else bias.to(values.dtype)
        answers = _attend(q, k, v, bias)
        return _merge(answers, self.window, values.shape)[:, shift : shift + rows, shift : shift + columns]


class CrossAttention(nn.Module):
    """A third of the channels each for windows, for shifted windows, and for rows and then columns.

    Rows and columns are cut into strips of two windows' length, so that a cell's result does not depend on
    the size of the domain.
    """

    def __init__(self, channels: int, side: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(channels, channels)
        self.key_value = nn.Linear(channels, 2 * channels)
        self.plain = WindowAttention((side, side), heads)
        self.shifted = WindowAttention((side, side), heads, side // 2)
        self.rows = WindowAttention((1, 2 * side), heads)
        self.columns = WindowAttention((2 * side, 1), heads)
        self.out = nn.Linear(channels, channels)

    def forward(self, weather: Tensor, terrain: Tensor) -> Tensor:
        keys, values = self.key_value(weather).chunk(2, -1)
        q, k, v = (x.chunk(3, -1) for x in (self._unit(self.query(terrain)), self._unit(keys), values))
        answers = [
            self.plain(q[0], k[0], v[0]),
            self.shifted(q[1], k[1], v[1]),
            self.columns(q[2], k[2], self.rows(q[2], k[2], v[2])),
        ]
        return self.out(torch.cat(answers, -1))

    def _unit(self, x: Tensor) -> Tensor:
        heads = x.unflatten(-1, (3 * self.heads, -1))
        return (heads * (heads.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).flatten(-2)
