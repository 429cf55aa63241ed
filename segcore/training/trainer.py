"""A training loop that is reproducible at any thread count and resumes after an interruption."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from segcore.models.architectures.modules import load_weights
from segcore.models.devices import has_bfloat16

log = logging.getLogger(__name__)

type Weights = dict[str, np.ndarray]

_CHECKPOINT_SECONDS = 20
_WARM_UP_STEPS = 40
_PREFETCH_COUNT = 8
_MIN_LOGGED_COUNT = 500  # progress is logged for tasks of at least this many samples


@dataclass(frozen=True)
class Trainer:
    """The execution context of one fit.

    Each task has a name, which is logged, names its checkpoint and seeds its samples. Changing a
    task's name therefore changes the trained model.

    Attributes:
        checkpoints: The checkpoint directory.
        seed: The random seed.
        threads: Threads that prepare batches. PyTorch uses one, for reproducible arithmetic.
        device: "cpu" or "cuda".
    """

    checkpoints: Path
    seed: int = 0
    threads: int = 1
    device: str = "cpu"

    def create_module[M: nn.Module](self, factory: Callable[[], M], initial_weights: Weights) -> M:
        """Create a network with seeded or given weights.

        Args:
            factory: Constructs the network.
            initial_weights: The weights to load; empty to keep the random ones.

        Returns:
            The network.
        """
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            module = factory()
        if initial_weights:
            load_weights(module, initial_weights)
        return module

    def map_seeded[T](
        self, task: str, sample: Callable[[Generator], T], count: int, *, completed: int = 0
    ) -> Iterator[T]:
        """Call `sample` repeatedly in threads, each time with an independently seeded generator.

        Args:
            task: The task name, part of each seed.
            sample: Computes one result from a random generator.
            count: The total number of calls.
            completed: The number of initial calls to skip.

        Yields:
            The results in order.
        """

        def sample_at(index: int) -> T:
            return sample(np.random.default_rng([self.seed, crc32(task.encode()), index]))

        with ThreadPoolExecutor(self.threads) as workers:
            for chunk_start in range(completed, count, _PREFETCH_COUNT):
                indices = range(chunk_start, min(chunk_start + _PREFETCH_COUNT, count))
                if (
                    count >= _MIN_LOGGED_COUNT
                    and 5 * chunk_start // count > 5 * (chunk_start - _PREFETCH_COUNT) // count
                ):
                    log.info("%s: %d%%", task, 5 * chunk_start // count * 20)
                yield from workers.map(sample_at, indices)

    def train_module(
        self,
        task: str,
        module: nn.Module,
        sample_batch: Callable[[Generator], Sequence[np.ndarray]],
        loss_function: Callable[..., Tensor],
        *,
        steps: int,
        learning_rate: float,
        weight_decay: float = 0.03,
        input_count: int = 1,
    ) -> Weights:
        """Minimise `loss_function(outputs, *targets)`, resuming from the task's checkpoint.

        Args:
            task: The task name.
            module: The network, trained in place.
            sample_batch: Returns the network's inputs, followed by the targets.
            loss_function: Returns a scalar loss.
            steps: The number of optimiser steps.
            learning_rate: The peak learning rate, between linear warm-up and decay.
            weight_decay: The decoupled weight decay.
            input_count: The number of leading batch arrays that are inputs.

        Returns:
            The trained weights.
        """
        torch.set_num_threads(1)
        module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        kernels = _select_hidden_kernels(module) if has_bfloat16(self.device) else {}
        other_parameters = [weight for weight in module.parameters() if weight not in kernels]
        optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(other_parameters, learning_rate, weight_decay=weight_decay)
        ]
        if kernels:  # Muon needs half the steps of Adam, but computes in bfloat16
            optimisers.append(
                torch.optim.Muon(
                    kernels.values(),
                    learning_rate,
                    weight_decay,
                    momentum=0.9,
                    adjust_lr_fn="match_rms_adamw",
                )
            )
        # The optimisers depend on the precision, so resuming at another one restarts all tasks.
        directory = self.checkpoints / ("bfloat16" if has_bfloat16(self.device) else "float32")
        checkpoint = _Checkpoint(directory / f"{task}.pt", [module, *optimisers])

        completed = checkpoint.restore(task)
        for step, batch in enumerate(
            self.map_seeded(task, sample_batch, steps, completed=completed), start=completed
        ):
            tensors = [torch.from_numpy(array).to(self.device) for array in batch]
            with torch.autocast(self.device, torch.bfloat16, enabled=bool(kernels)):
                outputs = module(*tensors[:input_count])
            module.zero_grad()
            loss_function(outputs, *tensors[input_count:]).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 2)
            for kernel, matrix in kernels.items():
                assert kernel.grad is not None
                matrix.grad = _view_as_matrix(kernel.grad)
            for optimiser in optimisers:
                decay_factor = min(1, 1.3 * (1 - step / steps))
                optimiser.param_groups[0]["lr"] = learning_rate * min(
                    (step + 1) / _WARM_UP_STEPS, decay_factor
                )
                optimiser.step()
            checkpoint.save(step + 1, force=step + 1 == steps)
        return get_weights(module)


def collate_batch(samples: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Stack samples into a batch.

    Args:
        samples: Each sample's arrays, in the same order.

    Returns:
        One array per position, with a leading batch axis.
    """
    return list(map(np.stack, zip(*samples, strict=True)))


def get_weights(module: nn.Module) -> Weights:
    """Copy a network's state to NumPy.

    Args:
        module: The network.

    Returns:
        Its parameters and buffers by name.
    """
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def _select_hidden_kernels(module: nn.Module) -> dict[Tensor, Tensor]:
    """Map the hidden convolutions' kernels to 2D views of the same memory, as Muon needs."""
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    inner = (layer.weight for layer in layers if layer.in_channels > 8 and layer.out_channels > 16)
    return {kernel: nn.Parameter(_view_as_matrix(kernel.detach())) for kernel in inner}


def _view_as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


class _Checkpoint:
    """The periodically saved state of a network and its optimisers."""

    def __init__(self, path: Path, components: Sequence[nn.Module | torch.optim.Optimizer]) -> None:
        self.path, self.components, self.last_save_time = path, components, time.monotonic()

    def restore(self, task: str) -> int:
        """Load the state if the file exists, and return the number of completed steps."""
        if not self.path.exists():
            return 0
        steps, states = torch.load(self.path, map_location="cpu", weights_only=True)
        for component, state in zip(self.components, states, strict=True):
            component.load_state_dict(state)
        log.info("%s: resuming after %d steps", task, steps)
        return steps

    def save(self, steps: int, *, force: bool) -> None:
        if force or time.monotonic() - self.last_save_time > _CHECKPOINT_SECONDS:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = self.path.with_suffix(".partial")
            torch.save(
                (steps, [component.state_dict() for component in self.components]), temporary_path
            )
            temporary_path.replace(self.path)
            self.last_save_time = time.monotonic()
