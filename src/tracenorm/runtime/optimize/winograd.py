"""A 3 x 3 convolution with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray (2016).

Each tile of 6 x 6 inputs is taken to a basis in which the convolution is one product of channels for each of the 36
entries, and back to 4 x 4 outputs. Here one matrix cuts and transforms a whole axis, so every step is a matrix product.
"""

from functools import cache
from math import ceil

import torch
from torch import Tensor

TILE, ENTRIES = 4, 6
POINTS = 0, 1, -1, 2, -1 / 2
"""With infinity, the points at which the polynomials are evaluated. These round less than the usual 2 and -2."""


def _powers(count: int) -> Tensor:
    """From the coefficients of a polynomial to its values at the points."""
    finite = torch.vander(torch.tensor(POINTS, dtype=torch.float64, device="cpu"), count, increasing=True)
    return torch.cat([finite, torch.eye(count, dtype=torch.float64, device="cpu")[-1:]])


def tiles(side: int) -> int:
    return ceil(side / TILE)


def transformed(weight: Tensor) -> Tensor:
    """From (outputs, inputs, 3, 3) weights to the (36, inputs, outputs) kernel."""
    both_axes = torch.kron(_powers(3), _powers(3)).to(weight)
    with torch.autocast(weight.device.type, enabled=False):  # Training refreshes the kernel within its step.
        return (both_axes @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, weight.shape[1], len(weight))


@cache
def _axis(side: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The two (6 tiles, side) matrices of an axis with a padding of one: the inputs', and the outputs' transposed."""
    inputs, outputs = torch.zeros(2, ENTRIES, tiles(side), TILE * tiles(side) + 2, dtype=dtype, device="cpu")
    for tile in range(tiles(side)):
        inputs[:, tile, TILE * tile : TILE * tile + ENTRIES] = _powers(ENTRIES).inverse().T
        outputs[:, tile, TILE * tile : TILE * tile + TILE] = _powers(TILE)
    return inputs[..., 1 : side + 1].flatten(0, 1).clone(), outputs[..., :side].flatten(0, 1).clone()


def convolve(features: Tensor, kernel: Tensor, transposed: bool = False) -> Tensor:
    """The channels-last convolution. Its transpose takes the output's gradient to the input's."""
    count, _, height, width = features.shape
    (rows_in, rows_out), (columns_in, columns_out) = (
        _axis(side, kernel.dtype)[:: -1 if transposed else 1] for side in (height, width)
    )
    kernel, down, across = kernel.mT if transposed else kernel, tiles(height), tiles(width)

    values = _along(rows_in, features.permute(0, 2, 3, 1).reshape(count, height, -1))
    values = _along(columns_in, values.view(-1, width, kernel.shape[1]))
    values = values.view(count, ENTRIES, down, ENTRIES, across, -1).permute(1, 3, 0, 2, 4, 5)
    values = values.reshape(ENTRIES**2, -1, kernel.shape[1]) @ kernel
    values = values.view(ENTRIES, ENTRIES, count, down, across, -1).permute(2, 0, 3, 1, 4, 5)
    values = _along(columns_out.T, values.reshape(-1, ENTRIES * across, kernel.shape[2]))
    # Not a view, since a model may change it in place.
    shape = count, kernel.shape[2], height, width
    result = torch.empty(shape, dtype=kernel.dtype, device=kernel.device, memory_format=torch.channels_last)
    _along(rows_out.T, values.view(count, ENTRIES * down, -1), result.permute(0, 2, 3, 1).view(count, height, -1))
    return result


def _along(matrix: Tensor, values: Tensor, out: Tensor | None = None) -> Tensor:
    """`matrix @ values`, which would copy the values into one large matrix first."""
    return torch.bmm(matrix.expand(len(values), -1, -1), values, out=out)
