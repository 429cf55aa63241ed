"""Label layers for tests."""

from segcore.analysis.measurement.region_table import measure_layer
from segcore.core.labels import create_label_layer


def create_measured_layer(image, labels, has_background=False):
    return measure_layer(create_label_layer(labels, image, has_background=has_background))
