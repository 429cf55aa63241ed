import numpy as np
import pytest

from export_fixtures import LABELS
from segcore.core import label_maps
from segcore.core.raster import Raster
from segcore.io.writers import labels as labels_export


@pytest.fixture
def path(tmp_path):
    return tmp_path / "export.partial"


@pytest.fixture
def large_labels(monkeypatch):
    """A raster and labels that span several windows, with more pyramid levels than one window."""
    monkeypatch.setattr(label_maps, "WINDOW_SIZE", 512)
    monkeypatch.setattr(labels_export, "MAX_UNTILED_SIZE", 512)
    regions = LABELS.repeat(23, axis=0).repeat(33, axis=1)[:-1, :-1]
    valid = regions != 1
    return Raster(np.zeros((*regions.shape, 1), np.uint8), valid, False), regions * valid
