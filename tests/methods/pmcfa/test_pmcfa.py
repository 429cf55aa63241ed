import numpy as np
import pytest
from skimage.measure import label

import segcore
from segcore.core.errors import DataError, UsageError
from segcore.methods.pmcfa.channels import extract_channels
from segcore.methods.pmcfa.settings import PmcfaSettings
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import IMAGE, compute_step
from segcore.preprocessing.working_image import WorkingImage
from segcore.training.synthetic.mosaics import generate_mosaic


def run_pmcfa(image, **settings):
    return segcore.segment(image, method="pmcfa", **settings)


def compute_candidates(image, **settings):
    analysis = ImageSettings()
    return compute_step(
        PmcfaSettings(**settings).build_steps(analysis).candidates,
        {IMAGE: image},
    )


@pytest.fixture(scope="module")
def four_texture_mosaic():
    return generate_mosaic(4, seed=0, size=256, colour=False)


@pytest.mark.parametrize("settings", [{}, {"graph": "grid"}, {"min_regions": 4, "max_regions": 4}])
def test_finds_the_textures_of_a_mosaic(four_texture_mosaic, settings):
    image, ground_truth = four_texture_mosaic
    labels = run_pmcfa(image, **settings)
    assert labels.max() == 4
    assert segcore.evaluate(labels, [ground_truth])["co"] > 94


def test_a_higher_boundary_weight_gives_fewer_regions(four_texture_mosaic):
    low_weight_labels, high_weight_labels = (
        run_pmcfa(four_texture_mosaic[0], max_regions=6, boundary_weight=weight)
        for weight in (0, 1)
    )
    assert low_weight_labels.max() > 4
    assert high_weight_labels.max() == 2


def test_candidate_k_has_k_connected_regions_and_is_independent_of_the_bounds(four_texture_mosaic):
    image = four_texture_mosaic[0][:151, :201]
    candidates = compute_candidates(image, max_regions=7)
    assert candidates.levels.tolist() == [7, 6, 5, 4, 3, 2]
    assert [
        label(labels, connectivity=1).max() for labels in candidates
    ] == candidates.levels.tolist()
    assert np.array_equal(candidates[2], compute_candidates(image, min_regions=5, max_regions=5)[0])


def test_a_step_edge_does_not_become_a_region():
    ground_truth = np.ones((200, 200), int)
    ground_truth[50:130, 60:150] = 2
    image = np.random.default_rng(0).normal(80 * ground_truth, 8).astype(np.uint8)
    assert np.mean(run_pmcfa(image) == ground_truth) > 0.99


def test_a_border_in_one_band_of_many_is_found():
    image = np.random.default_rng(0).normal(100, 3, (96, 96, 8)).astype(np.uint8)
    image[48:, :, 5] += 60
    assert np.mean(run_pmcfa(image) == 1 + (np.arange(96) >= 48)[:, None]) > 0.98


def test_small_islands_in_nodata_do_not_count_towards_max_regions(four_texture_mosaic):
    image, ground_truth = four_texture_mosaic
    padded = np.pad(image.astype(np.float32), [(0, 31), (0, 0)], constant_values=np.nan)
    padded[265:280, np.arange(256) % 32 < 16] = 128
    labels = run_pmcfa(padded, min_regions=4, max_regions=4)
    assert np.array_equal(labels == 0, np.isnan(padded))
    assert labels.max() == label(labels, connectivity=1).max() == 4 + 8
    assert segcore.evaluate(labels[:256], [ground_truth])["co"] > 94


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (5, 5), (1, 4000), (4000, 1), (33, 47)])
@pytest.mark.parametrize("nodata_fraction", [0, 0.5, 1])
def test_any_shape_and_mask_gives_connected_regions(shape, nodata_fraction):
    rng = np.random.default_rng(0)
    image = np.linspace(0, 1, np.prod(shape)).reshape(shape)
    image[rng.random(shape) < nodata_fraction] = np.nan
    labels = run_pmcfa(image)
    assert np.array_equal(labels == 0, np.isnan(image))
    assert labels.max() == label(labels, connectivity=1).max() == len(np.unique(labels[labels > 0]))


def test_a_scale_bar_with_text_adds_one_region_and_preserves_the_textures(four_texture_mosaic):
    image, ground_truth = four_texture_mosaic
    bar = np.zeros(image.shape, bool)
    bar[220:240, 130:240] = True
    image_with_bar = np.where(bar, 60_000, image.astype(np.uint16))
    image_with_bar[226:234, 140:230:10] = 0
    labels = run_pmcfa(image_with_bar)
    assert labels.max() == 5
    assert np.array_equal(labels == labels[220, 130], bar)
    assert segcore.evaluate(labels, [ground_truth * ~bar], void=0)["co"] > 94


def test_a_thin_bright_grid_is_not_an_outlier_patch():
    channels = np.full((1, 200, 200), 40, np.float32)
    channels[:, ::12] = channels[:, :, ::12] = 130
    features = extract_channels(
        WorkingImage(channels, channels[0] > 0, False, 1.0), wavelet_levels=1
    )
    assert features.valid.all()


def test_a_constant_image_is_one_region():
    assert (run_pmcfa(np.full((60, 80, 3), (9, 90, 200), np.uint8)) == 1).all()


def test_nodata_padding_does_not_change_the_blocks(four_texture_mosaic):
    analysis, patch = ImageSettings(), four_texture_mosaic[0][:72, :72].astype(np.float32)
    step = PmcfaSettings().build_steps(analysis).candidates.parents["blocks"]
    padded = np.pad(patch, [(100, 340), (400, 40)], constant_values=np.nan)
    cropped, masked = (compute_step(step, {IMAGE: image}) for image in (patch, padded))
    assert masked.size == cropped.size
    assert np.array_equal(masked.edges, cropped.edges)


def test_distant_valid_patches_stay_within_the_block_limit(four_texture_mosaic):
    image = np.full((500, 500), np.nan)
    image[:40, :40] = image[-40:, -40:] = four_texture_mosaic[0][:40, :40]
    assert np.array_equal(run_pmcfa(image, max_regions=3) == 0, np.isnan(image))


def test_too_many_blocks_are_rejected(four_texture_mosaic):
    with pytest.raises(DataError, match="limit is 2,500"):
        run_pmcfa(four_texture_mosaic[0], block_size=8)


def test_min_regions_above_max_regions_is_rejected(four_texture_mosaic):
    with pytest.raises(UsageError, match="must not exceed"):
        run_pmcfa(four_texture_mosaic[0], min_regions=20)
