"""The vote of several clusterings of the same points."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor


def tally_votes(runs: list[Tensor], k: int, known: int) -> tuple[Tensor, Tensor]:
    """Each cluster's share of the votes [N, k], and the winners [N]. The first `known` clusters
    mean the same in every run. The rest are numbered as in the run most like the others."""

    def renumbered(run: Tensor, like: Tensor) -> Tensor:
        overlap = (run * k + like).bincount(minlength=k**2).view(k, k)[known:, known:]
        new = linear_sum_assignment(overlap.cpu().numpy(), maximize=True)[1]
        return torch.cat([torch.arange(known), known + torch.from_numpy(new)]).to(run.device)[run]

    central = max(
        runs, key=lambda like: sum(int((renumbered(r, like) == like).sum()) for r in runs)
    )
    votes = torch.zeros(len(central), k, device=central.device)
    rows = torch.arange(len(central), device=central.device)
    for run in runs:
        votes[rows, renumbered(run, central)] += 1
    shares = votes / len(runs)
    votes[rows, central] += 0.5  # It settles ties.
    return shares, votes.argmax(1)
