"""Training of the shipped models: `python -m segcore.training.shipped DATA WORK MODEL...`.

DATA holds `objects/<set>/{images,truth}/train` and `bsds500/{images,groundTruth}/train`;
docs/fitting.md names their sources. WORK receives examples, checkpoints and the models.
"""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from segcore.core.raster import Raster
from segcore.io.annotations.ground_truth import GroundTruth, read_ground_truth
from segcore.io.images import read_raster
from segcore.methods.learned.encoder import SAM, load_encoder
from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY
from segcore.models.devices import resolve_device
from segcore.models.model import INSTANCE_PREFIX, Model
from segcore.models.model_file import read_model, write_model
from segcore.pipeline.settings import ImageSettings
from segcore.preprocessing.resampling import find_nearest_valid
from segcore.training.datasets import Dataset, Example
from segcore.training.decoder import (
    create_decoder_sampler,
    create_distillation_examples,
    encode_crops,
)
from segcore.training.example_sources import (
    MAX_STORED_DIAMETER,
    ImageGenerator,
    generate_examples,
    store_example,
)
from segcore.training.recipes import fit_objects, fit_regions
from segcore.training.size_network import fit_size_network
from segcore.training.synthetic.farmland import generate_farmland
from segcore.training.synthetic.micrographs import generate_micrograph
from segcore.training.synthetic.scenes import generate_scene, generate_textures
from segcore.training.targets import measure_true_diameter
from segcore.training.trainer import Trainer

# Each dataset's sampling weight in object mode. Synthetic images have the remainder.
_DATASET_WEIGHTS = {
    "nuclei": 0.17,
    "particles": 0.17,
    "histology": 0.11,
    "phase_cells": 0.08,
    "aerial_fields": 0.05,
    "axons": 0.02,
    "pebbles": 0.015,
    "powder": 0.013,
    "carbides": 0.012,
    "gravel": 0.012,
    "metal_grains": 0.008,
}


@dataclass
class _Sources:
    """Loads the training data, and records the SHA-256 of each image read."""

    data_directory: Path
    work_directory: Path
    trainer: Trainer
    method: str  # selects the conventions of the training labels
    hashes: frozenset[str] = frozenset()

    def load_object_examples(self, max_diameter: float = MAX_STORED_DIAMETER) -> list[Example]:
        real = [
            (list(self._iter_object_examples(name, max_diameter)), weight)
            for name, weight in _DATASET_WEIGHTS.items()
        ]
        micrographs = generate_examples(
            self.work_directory,
            self.trainer,
            self.method,
            4500,
            generate_micrograph,
            object_mode=True,
        )
        fields = generate_examples(
            self.work_directory, self.trainer, self.method, 800, generate_farmland, object_mode=True
        )
        return list(Dataset.from_mixture(*real, (micrographs, 0.28), (fields, 0.06)).examples)

    def load_whole_image_examples(
        self, generate: ImageGenerator, synthetic_count: int
    ) -> list[Example]:
        photos = [
            store_example(directory, raster, ground_truth, None, "learned", ImageSettings())
            for directory, raster, ground_truth in self._iter_training_images(
                self.data_directory / "bsds500", "groundTruth"
            )
        ]
        synthetic = generate_examples(
            self.work_directory,
            self.trainer,
            "learned",
            synthetic_count,
            generate,
            object_mode=False,
        )
        return list(Dataset.from_mixture((photos, 0.87), (synthetic, 0.13)).examples)

    def _iter_object_examples(self, name: str, max_diameter: float) -> Iterator[Example]:
        for directory, raster, ground_truth in self._iter_training_images(
            self.data_directory / "objects" / name, "truth"
        ):
            diameter = measure_true_diameter(ground_truth, "objects")
            example = store_example(
                directory,
                raster,
                ground_truth,
                diameter,
                self.method,
                ImageSettings(),
                max_diameter,
            )
            yield replace(example, weight=np.sqrt(ground_truth.maps.max() + 3))

    def _iter_training_images(
        self, directory: Path, ground_truth_subdirectory: str
    ) -> Iterator[tuple[Path, Raster, GroundTruth]]:
        for image in sorted((directory / "images/train").iterdir()):
            self.hashes |= {sha256(image.read_bytes()).hexdigest()}
            ground_truth = _read_dataset_ground_truth(
                directory.name,
                next((directory / ground_truth_subdirectory / "train").glob(f"{image.stem}.*")),
            )
            yield (
                self.work_directory / directory.name / image.name,
                read_raster(image),
                ground_truth,
            )


def _read_dataset_ground_truth(name: str, path: Path) -> GroundTruth:
    if name == "metal_grains":  # the annotated borders are much thicker than the real ones
        grains = read_ground_truth(path).extract_objects().labels[:, :]
        return read_ground_truth(grains.take(find_nearest_valid(grains > 0)[0]))
    return read_ground_truth(path, void=0 if name == "aerial_fields" else None)


def _fit_size_model(sources: _Sources) -> Model:
    dataset = Dataset.from_mixture(
        (sources.load_object_examples(np.inf), 1),
        (sources.load_whole_image_examples(generate_textures, 120), 0.34),
    )
    network = fit_size_network(sources.trainer, dataset, {}, steps=24_000, learning_rate=0.003)
    return Model.from_architecture("size_unet", {"network": network})


def _fit_watershed_model(sources: _Sources) -> Model:
    """Train the model from which `flows.recipe` continues to the shipped one for `objects`."""
    return fit_objects(
        sources.trainer,
        Dataset(sources.load_object_examples()),
        Model.from_architecture("object_unet", {}),
        step_multiplier=10,
    )


def _fit_deep_model(sources: _Sources) -> Model:
    dataset = Dataset(
        sources.load_whole_image_examples(generate_scene, 240) + sources.load_object_examples()
    )
    backbone = load_encoder(SAM, sources.trainer.device)
    model = fit_regions(
        sources.trainer, dataset, Model.from_architecture("sam2_decoder", {}), 4, backbone
    )
    # Offset the object-mode bias of inference, as chosen on held-out training images.
    model.submodules[INSTANCE_PREFIX + "scorer"]["layers.2.bias"] -= 0.5
    return model


def _fit_learned_model(sources: _Sources) -> Model:
    """Train on the ground truth, and then also by distillation from the shipped `deep` model."""
    trainer, work_directory, whole_images = (
        sources.trainer,
        sources.work_directory,
        sources.load_whole_image_examples(generate_scene, 240),
    )
    model = fit_regions(
        trainer,
        Dataset(whole_images + sources.load_object_examples()),
        Model.from_architecture("boundary_unet", {}),
        2,
    )

    backbone = load_encoder(SAM, trainer.device)
    encoded_crops = encode_crops(trainer, Dataset(whole_images), backbone, 2000, work_directory)
    teacher = create_decoder_sampler(
        trainer, encoded_crops, read_model(WEIGHTS_DIRECTORY / "deep.npz").submodules["decoder"], 0
    )
    dataset = Dataset.from_mixture(
        (whole_images, 0.6),
        (create_distillation_examples(trainer, teacher, 2000, work_directory), 0.4),
    )
    distillation_trainer = replace(trainer, checkpoints=work_directory / "distillation_checkpoints")
    return fit_regions(distillation_trainer, dataset, model, 3)


_RECIPES = {
    "survey": _fit_size_model,
    "watershed": _fit_watershed_model,
    "deep": _fit_deep_model,
    "learned": _fit_learned_model,
}


def _fit_shipped_model(name: str, data_directory: Path, work_directory: Path) -> Model:
    trainer = Trainer(work_directory / "checkpoints", threads=2, device=resolve_device("auto"))
    sources = _Sources(
        data_directory,
        work_directory,
        trainer,
        "objects" if name in ("survey", "watershed") else name,
    )
    return replace(_RECIPES[name](sources), hashes=sources.hashes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="+", choices=_RECIPES)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    for name in options.models:
        write_model(
            options.work / f"{name}.npz",
            _fit_shipped_model(name, options.data, options.work / name),
        )
