"""Optimisation of the shipped flow network."""

import torch
from torch import Tensor, nn

from segcore.training.flows.loss import compute_flow_loss

_WARMUP_STEPS = 100
_MOMENTUM, _WEIGHT_DECAY = 0.9, 0.03


class FlowOptimizer:
    """Muon (Jordan et al., 2024) for the hidden convolutions, and Adam for the other weights.

    `torch.optim.Muon` computes in bfloat16, which is many times slower on most processors.

    Args:
        network: The network to train, on its device.
        learning_rate: The peak learning rate.
    """

    def __init__(self, network: nn.Module, learning_rate: float) -> None:
        self.network = network.to(memory_format=torch.channels_last)
        self.learning_rate, self.step_count = learning_rate, 0
        hidden = [p for p in network.parameters() if p.ndim == 4 and min(p.shape[:2]) > 20]
        self.momenta = {kernel: torch.zeros_like(kernel) for kernel in hidden}
        others = [p for p in network.parameters() if p not in self.momenta]
        self.adam = torch.optim.Adam(others, learning_rate, betas=(0.9, 0.99))

    def take_step(self, images: Tensor, targets: Tensor, progress: float) -> Tensor:
        """Update the weights on one batch and return its loss.

        Args:
            images: A batch from `RecordPool.sample_batch`.
            targets: Its targets.
            progress: The fraction of training that is done, which sets the learning rate.
        """
        self.step_count += 1
        with torch.autocast("cuda", torch.bfloat16, enabled=images.is_cuda):
            outputs = self.network(images.contiguous(memory_format=torch.channels_last))
        loss = compute_flow_loss(outputs, targets)
        self.network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 2)
        factor = min(self.step_count / _WARMUP_STEPS, 1, 1.15 * (1 - progress) + 0.005)
        self.adam.param_groups[0]["lr"] = self.learning_rate * factor
        self.adam.step()
        self._update_kernels(self.learning_rate * factor)
        return loss.detach()

    @torch.no_grad()
    def _update_kernels(self, learning_rate: float) -> None:
        for kernel, momentum in self.momenta.items():
            assert kernel.grad is not None
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            matrix = _orthogonalize(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            step_size = learning_rate * 0.2 * max(matrix.shape) ** 0.5  # as large as Adam's
            kernel.mul_(1 - learning_rate * _WEIGHT_DECAY)
            kernel.sub_(matrix.view(kernel.shape), alpha=step_size)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring the singular values of a wide matrix near 1 by Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
