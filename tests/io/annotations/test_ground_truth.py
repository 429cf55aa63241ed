import json

import cv2
import h5py
import numpy as np
import pytest
import roifile
import shapely
import tifffile
from PIL import Image
from scipy.io import savemat

from segcore.analysis.classification.class_maps import read_class_maps
from segcore.core.errors import DataError
from segcore.core.labels import create_label_layer
from segcore.io.annotations.ground_truth import Canvas, read_ground_truth, read_ground_truth_planes
from segcore.io.annotations.label_images import read_label_image
from segcore.io.images import open_image
from segcore.io.writers.labels import write_labels

LABELS = np.array([[0, 0, 7, 255], [7, 0, 0, 255]], np.uint8)
REGIONS = [[1, 1, 2, 3], [2, 1, 1, 3]]


def read_label_maps(source, **options):
    return read_ground_truth(source, **options).maps


def write_png(directory, array, **options):
    Image.fromarray(array).save(directory / "a.png", **options)
    return directory / "a.png"


def test_zero_is_an_ordinary_label_in_every_format(tmp_path):
    np.save(tmp_path / "a.npy", LABELS.astype(np.int64) * 2**33 - 5)
    tifffile.imwrite(tmp_path / "a.tif", LABELS.astype(np.float32))
    for path in (write_png(tmp_path, LABELS), tmp_path / "a.npy", tmp_path / "a.tif"):
        label_maps = read_label_maps(path)
        assert (label_maps.dtype, label_maps.tolist()) == (np.int32, [REGIONS])


def test_void_and_classes(tmp_path):
    path = write_png(tmp_path, LABELS)
    assert read_label_maps(path, void=255).tolist() == [[[1, 1, 2, 0], [2, 1, 1, 0]]]
    assert read_label_maps(path, void=255, classes=True).tolist() == [[[1, 1, 2, 0], [3, 1, 1, 0]]]
    assert not read_label_maps(write_png(tmp_path, LABELS * 0), void=0).any()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_palette_is_read_by_index(tmp_path, name):
    image = Image.fromarray(LABELS)
    image.putpalette([9, 90, 200] * 256)
    image.save(tmp_path / name)
    assert read_label_maps(tmp_path / name, void=7).tolist() == [[[1, 1, 0, 2], [0, 1, 1, 2]]]


def test_each_colour_is_a_region(tmp_path):
    colours = np.array([[[0, 0, 9], [0, 9, 0], [9, 0, 0], [255, 255, 255]]], np.uint8)
    path = write_png(tmp_path, colours)
    assert read_label_maps(path).tolist() == [[[2, 3, 4, 1]]]
    assert read_label_maps(path, void=255).tolist() == [[[1, 2, 3, 0]]]
    assert read_label_maps(path, void=0x000900).tolist() == [[[2, 0, 3, 1]]]


def test_a_transparent_background_is_one_region(tmp_path):
    pixels = np.array([[[5, 6, 7, 0], [0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8)
    assert read_label_maps(write_png(tmp_path, pixels)).tolist() == [[[1, 1, 2]]]


def test_objects_exclude_background_and_void(tmp_path):
    path = write_png(tmp_path, LABELS)
    objects = read_ground_truth(path).extract_objects()
    assert objects.labels.tolist() == [[0, 0, 1, 2], [1, 0, 0, 2]]
    assert (objects.valid, objects.has_background) == (None, True)
    assert read_ground_truth(path, classes=True).extract_objects().labels.tolist() == [
        [0, 0, 1, 2],
        [3, 0, 0, 2],
    ]
    parcels = read_ground_truth(path, void=0).extract_objects()
    assert (parcels.labels.tolist(), parcels.has_background) == (objects.labels.tolist(), False)
    assert np.array_equal(parcels.valid, LABELS > 0)


def test_black_is_background_unless_a_pixel_is_transparent(tmp_path):
    pixels = np.array([[[0, 0, 0, 255], [9, 0, 0, 255], [0, 9, 0, 255]]], np.uint8)
    assert read_ground_truth(write_png(tmp_path, pixels)).extract_objects().labels.tolist() == [
        [0, 2, 1]
    ]
    pixels[0, 2, 3] = 0
    assert read_ground_truth(write_png(tmp_path, pixels)).extract_objects().labels.tolist() == [
        [1, 2, 0]
    ]


def test_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    assert np.array_equal(
        read_label_maps(write_png(tmp_path, LABELS, exif=exif))[0], np.rot90(REGIONS, -1)
    )


def test_exported_labels_round_trip_with_their_nodata(tmp_path):
    labels = np.arange(70_000, dtype=np.int32).reshape(200, -1)
    write_labels(tmp_path / "a.tif", create_label_layer(labels))
    assert np.array_equal(read_label_image(tmp_path / "a.tif").regions, labels)
    assert np.array_equal(read_label_maps(tmp_path / "a.tif")[0], labels)


def test_berkeley_files_hold_several_annotators(tmp_path):
    cells = np.array([[{"Segmentation": LABELS}, {"Segmentation": LABELS > 0}]], object)
    savemat(tmp_path / "a.mat", {"groundTruth": cells})
    assert read_label_maps(tmp_path / "a.mat").tolist() == [REGIONS, [[1, 1, 2, 2], [2, 1, 1, 2]]]


@pytest.mark.parametrize("colour", [(255,), (200, 40, 90)])
def test_an_antialiased_mask_is_rejected(tmp_path, colour):
    mask = np.zeros((100, 100, len(colour)), np.uint8)
    cv2.circle(mask, (50, 50), 30, colour, -1, cv2.LINE_AA)
    with pytest.raises(DataError, match="anti-aliasing"):
        read_label_maps(write_png(tmp_path, mask.squeeze()))


def test_hundreds_of_small_instances_are_not_antialiasing(tmp_path):
    seeds = np.zeros((200, 200), np.uint16)
    seeds[5::10, 5::10] = np.arange(1, 401).reshape(20, 20)
    assert read_label_maps(write_png(tmp_path, cv2.dilate(seeds, np.ones((3, 3))))).max() == 401


def test_files_without_labels_are_rejected(tmp_path):
    np.save(tmp_path / "fractions.npy", LABELS / 2)
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    savemat(tmp_path / "other.mat", {"x": 1})
    (tmp_path / "empty.mat").touch()
    messages = {
        "fractions.npy": "whole numbers",
        "pickle.npy": "is a pickle",
        "other.mat": "groundTruth",
        "empty.mat": "damaged",
    }
    for name, message in messages.items():
        with pytest.raises(DataError, match=message):
            read_label_maps(tmp_path / name)


def test_matlab_7_3_and_other_layouts(tmp_path):
    labels = np.array([[1, 1, 2], [3, 3, 2]], np.uint16)
    path = tmp_path / "new.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        cells = [file.create_group(f"#refs#/{name}") for name in "ab"]
        for cell in cells:
            cell["Segmentation"] = labels.T
        file["groundTruth"] = np.array([[cell.ref] for cell in cells], h5py.ref_dtype)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    assert np.array_equal(read_label_maps(path), [labels, labels])
    savemat(path, {"inst_map": labels, "type_map": labels * 0})
    assert np.array_equal(read_label_maps(path), [labels])
    savemat(path, {"first": labels, "second": labels})
    with pytest.raises(DataError, match="single matrix"):
        read_label_maps(path)


def test_numpy_files(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, [[[5, 9], [9, 9]]])
    assert read_label_maps(path).tolist() == [[[1, 2], [2, 2]]]
    np.save(path, {"masks": np.eye(2)})
    with pytest.raises(DataError, match=r"never loaded.*PNG"):
        read_label_maps(path)


def test_vector_annotations(tmp_path):
    boxes = [([0, 0, 2, 1], 0), ([2, 0, 1, 1], 0), ([4, 0, 1, 1], 1), ([9, 9, 1, 1], 0)]
    annotations = [{"image_id": 1, "bbox": box, "iscrowd": crowd} for box, crowd in boxes]
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations}
    path = tmp_path / "all.json"
    path.write_text(json.dumps(document))
    canvas = Canvas((1, 5), name="a.jpg.tif")
    objects = read_ground_truth(path, canvas=canvas).extract_objects()
    assert (objects.labels.tolist(), objects.valid.tolist()) == (
        [[1, 1, 2, 0, 0]],
        [[1, 1, 1, 1, 0]],
    )
    assert read_ground_truth(path, canvas=canvas, classes=True, void=0).maps.tolist() == [
        [[1, 1, 1, 0, 0]]
    ]
    path.write_text(json.dumps(document | {"annotations": annotations[3:]}))
    with pytest.raises(DataError, match="lies on the image"):
        read_ground_truth(path, canvas=canvas)


def make_qupath_feature(bounds, object_type="annotation", name=None, **plane):
    geometry = shapely.box(*bounds).__geo_interface__ | ({"plane": plane} if plane else {})
    properties = {"objectType": object_type} | ({"classification": {"name": name}} if name else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def read_object_labels(path, width, plane_axes=None, **options):
    canvas = Canvas((1, width), plane_axes=plane_axes or {})
    planes = read_ground_truth_planes(path, canvas=canvas, **options)
    return [plane.extract_objects().labels[0].tolist() for plane in planes]


@pytest.mark.parametrize(
    ("parent_class", "child_type", "classes", "expected"),
    [
        (None, "cell", False, [0, 1, 0, 2]),
        ("Tumor", "detection", False, [0, 1, 0, 2]),
        (None, "annotation", False, [0, 1, 0, 2]),
        ("Tumor", "annotation", False, [1, 2, 1, 3]),
        (None, "cell", True, [0, 1, 0, 2]),
        ("Tumor", "cell", True, [1, 2, 3, 4]),
    ],
)
def test_a_qupath_parent_is_not_an_instance(tmp_path, parent_class, child_type, classes, expected):
    features = [make_qupath_feature((0, 0, 4, 1), name=parent_class)]
    features += [make_qupath_feature((x, 0, x + 1, 1), child_type) for x in (1, 3)]
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps(features))
    assert read_object_labels(path, 4, classes=classes) == [expected]


def test_qupath_planes(tmp_path):
    features = [make_qupath_feature((0, 0, 1, 1)), make_qupath_feature((1, 0, 2, 1), z=1, t=0)]
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps(features))
    first, second, empty = [1, 0], [0, 1], [0, 0]
    assert read_object_labels(path, 2, {"Q": 2}) == [first, second]
    assert read_object_labels(path, 2, {"T": 2, "Z": 2}) == [first, second, empty, empty]
    assert read_object_labels(path, 2, {"Z": 2, "T": 2}) == [first, empty, second, empty]
    assert read_object_labels(path, 2, {"T": 2}) == [[1, 2], empty]  # Z was projected
    assert read_object_labels(path, 2) == [[1, 2]]


@pytest.mark.parametrize(
    "position", [{"position": 2}, {"z_position": 2, "t_position": 1}, {"name": "0002-0000-0000"}]
)
def test_imagej_positions(tmp_path, position):
    options = {"roitype": roifile.ROI_TYPE.RECT, "bottom": 1}
    rois = [roifile.ImagejRoi(right=1, **options | position)]
    rois.append(roifile.ImagejRoi(left=1, right=2, name="on every plane", **options))
    path = tmp_path / "RoiSet.zip"
    roifile.roiwrite(path, rois)
    assert read_object_labels(path, 2, {"Z": 3}) == [[0, 1], [1, 2], [0, 1]]


def test_positions_that_do_not_fit_the_stack(tmp_path):
    options = {"roitype": roifile.ROI_TYPE.RECT, "right": 1, "bottom": 1}
    rois = [roifile.ImagejRoi(position=index, name=str(index), **options) for index in (2, 3)]
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois)
    with pytest.raises(DataError, match="plane index 2"):
        read_object_labels(tmp_path / "RoiSet.zip", 2, {"Z": 2})
    rois[0].tofile(tmp_path / "a.roi")
    assert read_object_labels(tmp_path / "a.roi", 2, {"Z": 2}) == [[1, 0]]  # one plane, not two


def test_class_annotations_keep_their_planes(tmp_path):
    features = [make_qupath_feature((z, 0, z + 1, 1), name="ab"[z], z=z, t=0) for z in (0, 1)]
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps(features))
    image_path = tmp_path / "a.tif"
    tifffile.imwrite(image_path, np.ones((2, 5, 6), np.uint8))
    class_maps = read_class_maps(path, open_image(image_path), image_path)
    assert [class_map.labels[0, :2].tolist() for class_map in class_maps] == [[2, 1], [1, 3]]


def test_labelme_reserved_labels(tmp_path):
    spans = {"cat": (0, 3), "_background_": (2, 3), "__ignore__": (3, 4)}
    shapes = [
        {"label": label, "points": [[left, 0], [right, 1]], "shape_type": "rectangle"}
        for label, (left, right) in spans.items()
    ]
    path = tmp_path / "a.json"
    path.write_text(json.dumps({"shapes": shapes}))
    objects = read_ground_truth(path, canvas=Canvas((1, 5))).extract_objects()
    assert objects.labels.tolist() == [[1, 1, 0, 0, 0]]
    assert objects.valid.tolist() == [[1, 1, 1, 0, 1]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("coco_other_folder.json", "another directory"),
        ("labelstudio.json", "Label Studio"),
        ("coco_results.json", "COCO results"),
        ("coco_panoptic.json", "COCO panoptic"),
        ("qupath_parent.geojson", [[100, 100]]),
        ("labelme_ignore.json", [[800]]),
        ("text.roi", [[]]),
        ("spline.roi", [[1220]]),
        ("rounded.roi", [[1257]]),
        ("qupath_planes.geojson", [[100], [100]]),
        ("stack_RoiSet.zip", [[1600], [100]]),
    ],
)
def test_annotation_cases(test_data, name, expected):
    """`expected` is an error message, or the object areas in each plane."""
    path, canvas = (
        test_data / "cases/annotations" / name,
        Canvas((64, 96), None, "val/a.png", {"Z": 2}),
    )
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            read_ground_truth_planes(path, canvas=canvas)
        return
    planes = read_ground_truth_planes(path, canvas=canvas)
    areas = [np.bincount(plane.extract_objects().labels.ravel())[1:].tolist() for plane in planes]
    assert areas == [pytest.approx(plane_areas, rel=0.01) for plane_areas in expected]
