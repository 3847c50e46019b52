"""The Levenberg-Marquardt step for least squares along a chain of windows, in time linear in its length.

A quadratic form is held as the matrix [J r]ᵀ[J r]: its last row and column belong to the constant 1.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import pad


def solve_chain(
    first: Tensor, windows: Iterable[Tensor], damping: Tensor, shared_damping: Tensor, places: Tensor
) -> tuple[Tensor, Tensor]:
    """Minimise a sum of forms over N series of K windows, for B problems at once.

    Parameters
    ----------
    first
        [B, N, e, e], over (the S values at a series' first node, P shared unknowns, 1).
    windows
        Chunks [B, N, k, f, f] of the K windows in order, over (inner values, left node, right node, shared, 1).
    damping, shared_damping
        [B] for the values, and [B, Q] for the shared unknowns.
    places
        [N, P]: which of the Q shared unknowns each series has.

    Returns
    -------
    The values, [B, N, nodes, S] in the order of time, and the shared unknowns, [B, Q].
    """
    border, count = places.shape[1] + 1, shared_damping.shape[1]
    size = first.shape[-1] - border
    damping = damping[:, None, None]
    carried, inner_gains, left_gains = first, [], []
    for chunk in windows:
        ends, gains = _eliminate(chunk, chunk.shape[-1] - 2 * size - border, damping[..., None])
        inner_gains.append(gains)
        for form in ends.unbind(2):
            form[..., :size, :size].add_(carried[..., :size, :size])
            form[..., :size, -border:].add_(carried[..., :size, -border:])
            form[..., -border:, -border:].add_(carried[..., -border:, -border:])
            carried, gain = _eliminate(form, size, damping)
            left_gains.append(gain)
    reduced, last_gain = _eliminate(carried, size, damping)
    places = pad(places, (0, 1), value=count)
    entries = (places[..., None] * (count + 1) + places[:, None]).flatten()
    whole = reduced.new_zeros(len(reduced), (count + 1) ** 2).index_add_(1, entries, reduced.flatten(1))
    shared = -_eliminate(whole.unflatten(1, (count + 1, -1)), count, shared_damping)[1]  # [B, Q, 1]

    tail = pad(shared, (0, 0, 0, 1), value=1.0)[:, places]
    backwards = [-last_gain @ tail]
    for gain in reversed(left_gains):
        backwards.append(-gain @ torch.cat([backwards[-1], tail], -2))
    nodes = torch.stack(backwards[::-1], 2)  # [B, N, K + 1, S, 1]
    known = torch.cat(
        [nodes[:, :, :-1], nodes[:, :, 1:], tail[:, :, None].expand(-1, -1, len(left_gains), -1, -1)], -2
    )
    parts = known.split([gains.shape[2] for gains in inner_gains], 2)
    inner = torch.cat([-gains @ part for gains, part in zip(inner_gains, parts, strict=True)], 2)
    later = torch.cat([inner, nodes[:, :, 1:]], -2).reshape(*first.shape[:2], -1, size)
    return torch.cat([nodes[:, :, :1, :, 0], later], 2), shared[..., 0]


def _eliminate(form: Tensor, count: int, damping: Tensor) -> tuple[Tensor, Tensor]:
    """Minimise over the first `count` unknowns, which then equal −gain @ (the rest). Reads only their rows."""
    block, side = form[..., :count, :count], form[..., :count, count:]
    block.diagonal(dim1=-2, dim2=-1).add_(damping)
    # Where rounding defeats the factorisation, the step is poor and the caller rejects it.
    gain = torch.cholesky_solve(side, torch.linalg.cholesky_ex(block).L)
    return form[..., count:, count:] - side.mT @ gain, gain
