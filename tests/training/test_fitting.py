import logging
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

import segcore
from segcore.core.errors import UsageError
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.io.images import read_raster
from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY
from segcore.models.model_file import read_model, read_training_hashes, write_model
from segcore.training import fitting, trainer
from segcore.training.fitting import fit_examples

ROWS, COLUMNS = np.indices((96, 96))


def generate_spotted_halves(seed):
    """Generate two halves with a bright spot in each; the ground truth ignores the spots."""
    rng = np.random.default_rng(seed)
    ground_truth = 1 + (rng.integers(42, 54) < COLUMNS)
    image = 50 * ground_truth + rng.normal(0, 3, ground_truth.shape)
    for centre in (20, 76):
        image[np.hypot(ROWS - rng.integers(20, 76), COLUMNS - centre) < 11] = 240
    return image, ground_truth


def generate_discs_and_squares(seed):
    """Generate nine bright objects, of which only the discs are annotated."""
    rng = np.random.default_rng(seed)
    image, ground_truth = rng.normal(40, 3, ROWS.shape), np.zeros(ROWS.shape, int)
    for index, is_disc in enumerate(rng.permutation(9) < 4):
        y, x = 16 + 32 * np.array(divmod(index, 3)) + rng.integers(-3, 4, 2)
        order = 2 if is_disc else np.inf
        inside = np.linalg.norm([ROWS - y, COLUMNS - x], order, axis=0) < 10
        image[inside] += 120
        ground_truth[inside] = (index + 1) * is_disc
    return image, ground_truth


@pytest.fixture
def model_factory(tmp_path):
    def fit_model(
        generate, count, method="learned", *, name="m", seed=0, from_scratch=False, **options
    ):
        examples = (
            (f"{index:064x}", read_raster(image), read_ground_truth(ground_truth))
            for index, (image, ground_truth) in enumerate(map(generate, range(count)))
        )
        start = None if from_scratch else WEIGHTS_DIRECTORY / f"{method}.npz"
        options |= {"method": method, "start": start, "checkpoints": tmp_path / name}
        write_model(
            tmp_path / f"{name}.npz", fit_examples(examples, settings={"seed": seed}, **options)
        )
        return tmp_path / f"{name}.npz"

    return fit_model


def test_learned_adapts_to_the_ground_truth_and_records_its_images(model_factory):
    model = model_factory(generate_spotted_halves, 5, effort=0.08)
    image, ground_truth = generate_spotted_halves(99)
    before, after = (segcore.segment(image, model=path) for path in (None, model))
    assert (before.max(), after.max()) == (4, 2)
    assert segcore.evaluate(after, [ground_truth], boundaries=False)["covering"] > 0.95
    added = read_training_hashes(model) - read_training_hashes(WEIGHTS_DIRECTORY / "learned.npz")
    assert added == {f"{seed:064x}" for seed in range(5)}
    assert read_model(model).region_size is None


def test_objects_adapts_and_reports_scores_on_held_out_images(model_factory, caplog):
    caplog.set_level(logging.INFO, "segcore")
    model = model_factory(generate_discs_and_squares, 10, "objects", effort=0.06)
    image, ground_truth = generate_discs_and_squares(99)
    before, after = (segcore.segment(image, "objects", model=path) for path in (None, model))
    assert before.max() > 4  # the shipped model also detects squares
    assert segcore.evaluate(after, ground_truth, boundaries=False)["f1"] == 1
    assert "on 2 held-out images" in caplog.text
    assert "before  f1 0." in caplog.text
    assert "after   f1 1.000" in caplog.text
    assert (
        len(read_training_hashes(model) - read_training_hashes(WEIGHTS_DIRECTORY / "objects.npz"))
        == 8
    )


def test_model_depends_on_the_seed_but_not_on_threads_or_interruptions(model_factory, monkeypatch):
    def fit_model_bytes(name, **options):
        return model_factory(
            generate_spotted_halves, 2, name=name, effort=0.004, from_scratch=True, **options
        ).read_bytes()

    uninterrupted = fit_model_bytes("whole")
    assert uninterrupted != fit_model_bytes("other", seed=1)

    save = trainer._Checkpoint.save

    def save_and_stop(self, steps, force):
        save(self, steps, force=True)
        if steps == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(trainer._Checkpoint, "save", save_and_stop)
        fit_model_bytes("resumed")
    saved_steps = []
    monkeypatch.setattr(
        trainer._Checkpoint, "save", lambda _, steps, force: saved_steps.append(steps)
    )
    assert fit_model_bytes("resumed", threads=3) == uninterrupted
    assert saved_steps[0] == 3


def test_held_out_images_determine_neither_size_nor_metadata(tmp_path, monkeypatch):
    def create_example(index):
        image, ground_truth = generate_discs_and_squares(index)
        raster = replace(read_raster(image), band_names=("DAPI",), pixel_size=(0.5, 0.5))
        if index % 5 == 4:  # held out
            raster = replace(raster, band_names=("RFP",), pixel_size=(0.55, 0.55))
            ground_truth = (np.hypot(ROWS - 48, COLUMNS - 48) < 25).astype(int)
        return f"{index:064x}", raster, read_ground_truth(ground_truth)

    diameters = []
    monkeypatch.setattr(
        fitting,
        "choose_region_size",
        lambda true_diameters, _: diameters.extend(true_diameters) or 20.0,
    )
    monkeypatch.setattr(fitting, "generate_examples", lambda *_, **__: [])
    monkeypatch.setattr(
        fitting,
        "fit_flow_network",
        lambda trainer, dataset, base_model, step_multiplier: base_model,
    )
    options = {
        "method": "objects",
        "start": WEIGHTS_DIRECTORY / "objects.npz",
        "checkpoints": tmp_path,
    }
    model = fit_examples(map(create_example, range(10)), settings={}, **options)
    assert diameters == pytest.approx([20] * 8, abs=1)
    assert [bands.band_names for bands in model.band_sets] == [["DAPI"]]
    assert model.pixel_size == 0.5


def test_a_fit_needs_an_example(model_factory):
    with pytest.raises(UsageError, match="nothing to fit"):
        model_factory(generate_spotted_halves, 0)
