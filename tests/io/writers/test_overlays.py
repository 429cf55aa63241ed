import numpy as np
from PIL import Image

from layers import create_measured_layer
from segcore.core.raster import Raster
from segcore.io.writers import overlays
from segcore.io.writers.overlays import write_overlay
from segcore.preprocessing.display import render_raster


def test_overlay_changes_only_border_pixels(path):
    regions = np.ones((40, 60), np.int32)
    regions[:, 30:] = 2
    raster = Raster(np.full((40, 60, 3), (20, 90, 200), np.uint8), None, True)
    write_overlay(path, create_measured_layer(raster, regions))
    image = np.asarray(Image.open(path, formats=["JPEG"]))
    np.testing.assert_allclose(image[20, [5, 55]], [[20, 90, 200]] * 2, atol=3)
    np.testing.assert_allclose(image[20, 30], (255, 235, 0), atol=25)


def test_rendering_stretches_selects_bands_and_downsamples():
    pixels = np.full((40, 80, 4), 1000, np.uint16)
    pixels[:, 40:, 3] = 1100
    image = render_raster(Raster(pixels, None, rgb=False), bands=[4], max_size=20)
    assert image.shape == (10, 20, 3)
    assert image[0, [0, -1]].tolist() == [[0, 0, 0], [255, 255, 255]]


def test_large_overlay_is_downsampled(path, large_labels, monkeypatch):
    monkeypatch.setattr(overlays, "MAX_PIXELS", 400_000)
    monkeypatch.setattr(overlays, "REDUCED_PIXELS", 110_000)
    write_overlay(path, create_measured_layer(*large_labels))
    assert Image.open(path).size == (440, 230)
