"""The flow network's loss."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def compute_flow_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the weighted mean of the per-pixel losses.

    Args:
        outputs: (N, 5, S, S) from `FlowNet`.
        targets: (N, 6, S, S) from `RecordPool.sample_batch`.
    """
    foreground, dy, dx, boundary, log_diameter = outputs.float().contiguous().unbind(1)
    loss = binary_cross_entropy_with_logits(foreground, targets[:, 0], reduction="none")
    loss = loss + binary_cross_entropy_with_logits(boundary, targets[:, 3], reduction="none")
    # Squared error shortens uncertain vectors, which makes their length a confidence.
    loss = loss + 2.5 * ((dy - targets[:, 1]).square() + (dx - targets[:, 2]).square())
    loss = loss + 0.4 * (log_diameter - targets[:, 4]).abs() * (targets[:, 0] > 0.9)
    return (loss * targets[:, 5]).mean()
