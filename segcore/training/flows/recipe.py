"""Training of the shipped `objects` model: `python -m segcore.training.flows.recipe --help`.

It continues from a watershed model, in two stages of a fixed duration. docs/fitting.md names the
data. Completed steps leave their results in the work directory, and are not repeated.
"""

import argparse
import logging
import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from segcore.models.architectures.flow_net import FlowNet
from segcore.models.architectures.modules import load_weights
from segcore.models.model import Model
from segcore.models.model_file import read_training_hashes, write_model
from segcore.training.flows.corpus import read_corpus_hashes, write_corpus
from segcore.training.flows.optimization import FlowOptimizer
from segcore.training.flows.stream import stream_batches
from segcore.training.trainer import get_weights

log = logging.getLogger(__name__)

_LOGGING_STEPS = 500


@dataclass(frozen=True)
class TrainingStage:
    """One run, over which the learning rate decays to nearly zero.

    Attributes:
        minutes: The training time, without the preparation of the corpus.
        learning_rate: The peak learning rate.
        annotated_count: Crops of corpus images in each batch.
        generated_count: Crops of generated images in each batch.
        emphasis: Factors on the sampling weights of some of the corpus's sources.
        negative_fraction: The fraction of generated images that are additional empty fields.
        seed: Seeds the generators and the augmentation.
    """

    minutes: float
    learning_rate: float
    annotated_count: int
    generated_count: int
    emphasis: Mapping[str, float]
    negative_fraction: float
    seed: int


STAGES = (
    TrainingStage(53, 0.0013, 3, 4, {}, negative_fraction=0, seed=0),
    # The sources whose validation scores recover most slowly, and empty fields, get more weight.
    TrainingStage(
        11,
        0.0005,
        4,
        4,
        {"histology": 3, "aerial_fields": 3.5, "particles": 0.7},
        negative_fraction=0.35,
        seed=1,
    ),
)


def train_stage(
    stage: TrainingStage,
    corpus_path: Path,
    load_network: Callable[[], FlowNet],
    weights_path: Path,
    device: str = "cpu",
) -> None:
    """Run one stage.

    Args:
        stage: Its settings.
        corpus_path: The archive from `write_corpus`.
        load_network: Returns the network to start from, once the corpus is prepared.
        weights_path: Receives the float16 weights, as a NumPy archive.
        device: "cpu" or "cuda".
    """
    torch.set_num_threads(1)
    worker_count = max(1, (os.cpu_count() or 1) - 2)
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("forkserver")) as executor:
        batches = stream_batches(
            executor,
            corpus_path,
            device,
            annotated_count=stage.annotated_count,
            generated_count=stage.generated_count,
            crop_size=128,
            new_images=1,
            capacity=1600,
            emphasis=stage.emphasis,
            negative_fraction=stage.negative_fraction,
            seed=stage.seed,
        )
        first_batch = next(batches)
        optimizer = FlowOptimizer(load_network().to(device), stage.learning_rate)
        losses = [optimizer.take_step(*first_batch, 0)]
        log.info("training for %g minutes", stage.minutes)
        start = time.monotonic()
        while (progress := (time.monotonic() - start) / (60 * stage.minutes)) < 1:
            losses.append(optimizer.take_step(*next(batches), progress))
            if len(losses) == _LOGGING_STEPS:
                log.info("step %d: loss %.4f", optimizer.step_count, torch.stack(losses).mean())
                losses.clear()
        state = optimizer.network.state_dict()
        arrays = {name: tensor.half().cpu().numpy() for name, tensor in state.items()}
        np.savez(weights_path, allow_pickle=False, **arrays)
        log.info("finished after %d steps", optimizer.step_count)
        executor.shutdown(cancel_futures=True)


def convert_watershed_network(path: Path) -> FlowNet:
    """Return a `FlowNet` that approximates the watershed network in the model file at `path`.

    The two share their hidden layers. The first layer is composed with a linear approximation of
    RGB to Lab, and the flows start as finite differences of the predicted distance transform.
    """
    with np.load(path) as arrays:
        names = [name for name in arrays if name.startswith("network/")]
        weights = {
            name.removeprefix("network/"): torch.tensor(arrays[name]).float() for name in names
        }
    luma = torch.tensor([0.25, 0.65, 0.1])
    inputs = torch.zeros(4, 6)
    inputs[0, :3], inputs[3, 3:] = luma, 1.1 * luma
    inputs[1:3, :3] = torch.tensor([[0.6, -0.95, 0.35], [0.3, 0.6, -0.9]])
    stem = "encoder.levels.0.0.weight"
    weights[stem] = torch.einsum("oiyx,ij->ojyx", weights[stem], inputs)
    for name in ("head.weight", "head.bias"):
        foreground, distance, boundary, log_diameter = weights[name].unflatten(0, (4, 2, 2))
        dy, dx = (distance.diff(dim=axis).expand_as(distance) for axis in (0, 1))
        weights[name] = torch.stack([foreground, dy, dx, boundary, log_diameter]).flatten(0, 2)
    network = FlowNet()
    network.load_state_dict(weights)
    return network


def load_flow_network(path: Path) -> FlowNet:
    """Return the network whose weights `train_stage` wrote to `path`."""
    network = FlowNet()
    with np.load(path) as arrays:
        load_weights(network, arrays)
    return network


def train_shipped_model(
    data_directory: Path, initial_model: Path, work_directory: Path, device: str, effort: float
) -> None:
    """Pack the corpus, run all stages, and write `objects.npz`.

    Args:
        data_directory: The data of `write_corpus`.
        initial_model: A model file with the architecture `object_unet`.
        work_directory: Receives the corpus, each stage's weights and the model.
        device: "cpu" or "cuda".
        effort: Multiplies the stages' durations.
    """
    work_directory.mkdir(parents=True, exist_ok=True)
    corpus_path = work_directory / "corpus.zip"
    if not corpus_path.exists():
        write_corpus(data_directory, corpus_path.with_suffix(".partial"))
        corpus_path.with_suffix(".partial").replace(corpus_path)
    load_network = partial(convert_watershed_network, initial_model)
    for number, stage in enumerate(STAGES, 1):
        weights_path = work_directory / f"stage{number}.npz"
        if not weights_path.exists():
            scaled = replace(stage, minutes=effort * stage.minutes)
            train_stage(scaled, corpus_path, load_network, weights_path, device)
        load_network = partial(load_flow_network, weights_path)
    model = Model.from_architecture("flow_unet", {"network": get_weights(load_network())})
    hashes = frozenset(read_corpus_hashes(corpus_path) | read_training_hashes(initial_model))
    write_model(work_directory / "objects.npz", replace(model, hashes=hashes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("initial_model", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--effort", type=float, default=1, help="multiplies the training time")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    train_shipped_model(
        options.data, options.initial_model, options.work, options.device, options.effort
    )
