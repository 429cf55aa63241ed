import numpy as np
import zarr

from segcore.core.labels import create_label_layer
from segcore.io.images import open_image
from segcore.io.sources import ImageSource
from segcore.io.writers.ome_zarr import write_zarr_labels


def test_labels_take_the_coordinates_of_an_ome_zarr_input(tmp_path):
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    transforms = [
        {"type": "scale", "scale": [1, 1, 900, 300, 300]},
        {"type": "translation", "translation": [0, 0, 5, 6, 7]},
    ]
    datasets = [{"path": "0", "coordinateTransformations": transforms}]
    metadata = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}
    source, path = ImageSource(tmp_path / "image.zarr"), tmp_path / "labels.ome.zarr"
    group = zarr.create_group(source.path, attributes={"ome": metadata})
    group.create_array("0", shape=(1, 2, 3, 5, 1031), dtype="u1")
    labels = np.random.default_rng(0).integers(0, 70_000, (3, 5, 1031), np.int32)

    write_zarr_labels(path, create_label_layer(list(labels), open_image(source)), source)

    written = zarr.open_group(path)
    (multiscale,) = written.attrs["ome"]["multiscales"]
    assert multiscale["axes"] == [axes[0], *axes[2:]]
    scale, translation = multiscale["datasets"][1]["coordinateTransformations"]
    assert (scale["scale"], translation["translation"]) == ([1, 900, 600, 600], [0, 5, 6, 7])
    assert np.array_equal(written["0"][0], labels)
    assert np.array_equal(written["1"][0], labels[:, ::2, ::2])
    assert open_image(path).axes == open_image(source).axes
