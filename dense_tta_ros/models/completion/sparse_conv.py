"""3D convolution over occupied voxels alone, as gather, matrix product and scatter.

Voxels are (N, 4) rows of batch item, z, y and x, sorted and distinct. Their features are (N, C).
"""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

# (dz, dy, dx) in the order of MinkowskiEngine's kernels: z varies fastest.
TAPS = tuple(tap[::-1] for tap in itertools.product((-1, 0, 1), repeat=3))
CENTRE = TAPS.index((0, 0, 0))
BITS = 20  # of a key, for each of y and x
PLANE_BITS = 8


class Pairs(NamedTuple):
    """Which input voxel feeds which output voxel, tap by tap.

    Attributes:
        source, target: (P,) into the two sets of voxels.
        counts: how many of the P belong to each tap.
        outputs: the number of output voxels.
    """

    source: Tensor
    target: Tensor
    counts: list[int]
    outputs: int

    def centre(self) -> "Pairs":
        """Return those of a 1x1x1 kernel."""
        source, target = (each.split(self.counts)[CENTRE] for each in (self.source, self.target))
        return Pairs(source, target, [len(source)], self.outputs)


def _keys(voxels: Tensor) -> Tensor:
    """Return numbers that sort as the voxels do, and add as they do."""
    item, z, y, x = voxels.unbind(1)
    return ((item * 2**PLANE_BITS + z) * 2**BITS + y) * 2**BITS + x


def halved(voxels: Tensor) -> Tensor:
    """Return the voxels that are occupied at half the height and width."""
    coarse = voxels // voxels.new_tensor([1, 1, 2, 2])
    keys, which = _keys(coarse).unique(return_inverse=True)
    return coarse.new_empty(len(keys), 4).index_put_((which,), coarse)


def find_pairs(inputs: Tensor, outputs: Tensor, stride: int = 1) -> Pairs:
    """Pair voxels for a 3x3x3 kernel, with a stride along y and x."""
    keys = _keys(inputs)
    steps = _keys(inputs.new_tensor([(0, *tap) for tap in TAPS]))
    wanted = steps[:, None] + _keys(outputs * outputs.new_tensor([1, 1, stride, stride]))
    place = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    found = keys[place] == wanted
    return Pairs(place[found], found.nonzero()[:, 1], found.sum(1).tolist(), len(outputs))


class SparseConv(nn.Module):
    """`kernel` is (taps, inputs, outputs). There is no bias."""

    def __init__(self, inputs: int, outputs: int, taps: int = len(TAPS)) -> None:
        super().__init__()
        limit = (taps * inputs) ** -0.5
        self.kernel = nn.Parameter(torch.empty(taps, inputs, outputs).uniform_(-limit, limit))

    def forward(self, features: Tensor, pairs: Pairs) -> Tensor:
        gathered = features.index_select(0, pairs.source).split(pairs.counts)
        products = torch.cat([*map(torch.matmul, gathered, self.kernel)]).float()
        total = products.new_zeros(pairs.outputs, products.shape[1])
        return total.index_add_(0, pairs.target, products)
