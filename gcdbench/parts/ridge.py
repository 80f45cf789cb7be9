"""A linear classifier in closed form, for checking pseudo-labels against each other."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gcdbench.runtime.matmul import inner


class LeaveOneOutRidge:
    """Ridge regression on fixed `features` [N, D] and a constant, for any number of targets.
    `weights` [N] say how much each row counts."""

    def __init__(self, features: Tensor, penalty: float, weights: Tensor | None = None) -> None:
        design = F.pad(features, (0, 1), value=1.0)
        self.weights = (torch.ones_like(design[:, 0]) if weights is None else weights)[:, None]
        gram = inner((self.weights * design).T, design.T).double()
        gram.diagonal().add_(penalty)
        self.basis = inner(design, torch.linalg.inv(torch.linalg.cholesky(gram)).float())
        self.leverage = self.weights * self.basis.norm(dim=1, keepdim=True).square()

    def predict(self, targets: Tensor) -> Tensor:
        """[N, K]: each row as predicted by a fit on all the others, so none confirms itself."""
        fitted = inner(self.basis, inner((self.weights * targets).T, self.basis.T))
        return (fitted - self.leverage * targets) / (1 - self.leverage)
