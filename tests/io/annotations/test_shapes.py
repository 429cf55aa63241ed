import json

import numpy as np
import pyogrio
import pytest
import rasterio
import roifile
import shapely
from rasterio import warp
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from segcore import DataError
from segcore.core.raster import Georeference
from segcore.io.annotations.files import find_listed_images, read_shapes

SHAPE = (20, 30)
UTM = Georeference(rasterio.CRS.from_epsg(32633).to_wkt(), (10, 0, 500_000, 0, -10, 6_000_000))
EXPECTED = np.zeros(SHAPE, np.int32)
EXPECTED[2:8, 3:12], EXPECTED[10:18, 15:28] = 1, 2
BOXES = [shapely.box(3, 2, 12, 8), shapely.box(15, 10, 28, 18)]
CORNERS = [shapely.get_coordinates(box)[:-1] for box in BOXES]


def project_boxes(crs):
    boxes = shapely.transform(BOXES, lambda points: points * (10, -10) + (500_000, 6_000_000))
    return [shapely.geometry.shape(warp.transform_geom(UTM.crs, crs, box)) for box in boxes]


def write_json(path, document):
    path.write_text(json.dumps(document), encoding="utf-8-sig")
    return path


def make_collection(geometries, properties=({"Class": "a"}, {"Class": 7}), **members):
    features = [
        {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": attributes}
        for geometry, attributes in zip(geometries, properties, strict=True)
    ]
    return {"type": "FeatureCollection", "features": features} | members


def assert_expected_shapes(path, georeference=None, image=None):
    shapes = read_shapes(path, image)
    assert shapes.names == ["a", "7"]
    assert np.array_equal(shapes.transform_to_pixels(SHAPE, georeference).rasterise(), EXPECTED)


def test_geojson_in_each_coordinate_space(tmp_path):
    path = tmp_path / "a.geojson"
    assert_expected_shapes(write_json(path, make_collection(BOXES)))
    assert_expected_shapes(
        write_json(path, make_collection(shapely.transform(BOXES, lambda points: points * (1, -1))))
    )
    assert_expected_shapes(write_json(path, make_collection(project_boxes("EPSG:4326"))), UTM)
    assert_expected_shapes(write_json(path, make_collection(project_boxes(UTM.crs))), UTM)
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    assert_expected_shapes(
        write_json(path, make_collection(project_boxes("EPSG:3857"), crs=crs)), UTM
    )
    with pytest.raises(DataError, match="not georeferenced"):
        assert_expected_shapes(path)
    qupath = [{"objectType": "annotation", "classification": {"name": name}} for name in "a7"]
    assert_expected_shapes(write_json(path, make_collection(BOXES, qupath)["features"]), UTM)


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp"])
def test_gis_layers_in_another_crs(tmp_path, name):
    wkb, names = shapely.to_wkb(project_boxes("EPSG:3035")), np.array(["a", "7"], object)
    path = tmp_path / name
    pyogrio.raw.write(path, wkb, [names], ["class"], geometry_type="Polygon", crs="EPSG:3035")
    assert_expected_shapes(path, UTM)


def test_a_global_polygon_covers_the_image(tmp_path):
    path = write_json(tmp_path / "a.json", shapely.box(-180, -90, 180, 90).__geo_interface__)
    assert read_shapes(path).transform_to_pixels(SHAPE, UTM).rasterise().all()


def test_labelme(tmp_path):
    halves = [[[15, 10], [20, 18]], [[28, 18], [20, 10]]]
    shapes = [{"label": "a", "points": CORNERS[0].tolist(), "shape_type": "polygon"}]
    shapes += [
        {"label": "7", "points": half, "shape_type": "rectangle", "group_id": 0} for half in halves
    ]
    path = write_json(tmp_path / "a.json", {"shapes": shapes, "imageHeight": 20, "imageWidth": 30})
    assert_expected_shapes(path)
    with pytest.raises(DataError, match="drawn on one of 30×20"):
        read_shapes(path).transform_to_pixels((10, 15), None)


# The string is pycocotools' encoding of the second box.
@pytest.mark.parametrize("counts", [[310, *[8, 12] * 12, 8, 42], "f98<00000000000000000000000n0"])
def test_coco(tmp_path, counts):
    images = [{"id": 0, "file_name": "x\\a.png"}, {"id": 1, "file_name": "y\\a.png"}]
    outlines = [[CORNERS[0].ravel().tolist()], {"size": SHAPE, "counts": counts}]
    document = {
        "images": images,
        "categories": [{"id": 0, "name": "a"}, {"id": 1, "name": "7"}],
        "annotations": [
            {"image_id": 1, "category_id": index, "segmentation": outline}
            for index, outline in enumerate(outlines)
        ],
    }
    path = write_json(tmp_path / "all.json", document)
    assert_expected_shapes(path, image="/data/y/a.png")
    assert not read_shapes(path, "x/a.png").transform_to_pixels(SHAPE, None).rasterise().any()
    with pytest.raises(DataError, match="2 entries"):
        read_shapes(path, "z/a.png")


def test_imagej(tmp_path):
    rois = [ImagejRoi.frompoints(CORNERS[0].astype(int), name="a")]
    box = {"left": 15, "top": 10, "right": 28, "bottom": 18}
    rois.append(ImagejRoi(roitype=ROI_TYPE.RECT, name="7", **box))
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois)
    assert_expected_shapes(tmp_path / "RoiSet.zip")
    ImagejRoi(roitype=ROI_TYPE.OVAL, **box).tofile(tmp_path / "a.roi")
    rows, columns = np.indices(SHAPE) + 0.5
    oval = np.hypot((rows - 14) / 4, (columns - 21.5) / 6.5) < 1
    assert np.array_equal(
        read_shapes(tmp_path / "a.roi").transform_to_pixels(SHAPE, None).rasterise(), oval
    )


def test_windows_values_and_small_shapes_on_top(tmp_path):
    document = make_collection([shapely.Point(4.9, 3.1), BOXES[0]])
    shapes = read_shapes(write_json(tmp_path / "a.json", document)).transform_to_pixels(SHAPE, None)
    expected = 9 * (EXPECTED == 1)
    expected[3, 4] = 5
    assert np.array_equal(shapes.rasterise(np.s_[3:99, 4:9], [5, 9]), expected[3:, 4:9])


@pytest.mark.parametrize("name", ["a.json", "a.gpkg", "a.shp", "a.zip", "a.roi"])
def test_damaged_files_are_rejected(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(DataError):
        read_shapes(tmp_path / name)


def test_circles_and_points(tmp_path):
    circle = {"label": "a", "shape_type": "circle", "points": [[10, 10], [13, 14]]}
    [disc] = read_shapes(write_json(tmp_path / "a.json", {"shapes": [circle]})).geometries
    assert disc.area == pytest.approx(25 * np.pi, rel=1e-3)
    point = ImagejRoi.frompoints([[3, 2]])
    point.roitype = ROI_TYPE.POINT
    point.tofile(tmp_path / "a.roi")
    raster = read_shapes(tmp_path / "a.roi").transform_to_pixels(SHAPE, None).rasterise()
    assert np.argwhere(raster).tolist() == [[2, 3]]


def test_several_layers_are_rejected(tmp_path):
    options = {"geometry_type": "Polygon", "crs": "EPSG:32633"}
    for layer in ("fields", "roads"):
        pyogrio.raw.write(
            tmp_path / "a.gpkg", shapely.to_wkb(BOXES), [], [], layer=layer, **options
        )
    with pytest.raises(DataError, match=r"one layer.*fields.*roads"):
        read_shapes(tmp_path / "a.gpkg")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([{"id": 1, "data": {"image": "a.png"}, "annotations": []}], "Label Studio"),
        ([{"image_id": 1, "category_id": 1, "score": 0.9, "bbox": [0, 0, 1, 1]}], "COCO results"),
        (
            {
                "images": [{"id": 1, "file_name": "a.png"}],
                "annotations": [{"image_id": 1, "segments_info": []}],
            },
            "COCO panoptic",
        ),
        ([{"image": "a.png", "label": []}], "not in GeoJSON"),
        ([1, 2], "not in GeoJSON"),
    ],
)
def test_unsupported_json_formats_are_named(tmp_path, document, message):
    with pytest.raises(DataError, match=message):
        read_shapes(write_json(tmp_path / "a.json", document))


@pytest.mark.parametrize(
    ("file_names", "image", "is_listed"),
    [
        (["train/a.png"], "val/a.png", False),
        (["train2017/images/a.png"], "valid/images/a.png", False),
        (["plate1/a.png", "plate2/b.png"], "plate2/a.png", False),
        (["val2017/a.png"], "val/a.png", True),
        (["JPEGImages/a.jpg"], "photos/a.png", True),
        (["images/train/a.png"], "images/a.png", True),
        (["a.png"], "val/a.png", True),
    ],
)
def test_coco_entries_of_another_directory_do_not_match(tmp_path, file_names, image, is_listed):
    document = {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(file_names)],
        "annotations": [{"image_id": 0, "bbox": [0, 0, 2, 2]}],
    }
    path = write_json(tmp_path / "all.json", document)
    assert bool(find_listed_images(path, [image.removesuffix(".png")])) == is_listed
    if is_listed:
        assert len(read_shapes(path, f"/data/{image}").names) == 1
    else:
        with pytest.raises(DataError, match="another directory"):
            read_shapes(path, f"/data/{image}")


def test_a_coco_entry_belongs_to_the_image_in_its_own_directory(tmp_path):
    document = {"images": [{"id": 0, "file_name": "x/a.png"}], "annotations": []}
    assert find_listed_images(write_json(tmp_path / "a.json", document), ["x/a", "y/a"]) == {"x/a"}


@pytest.mark.parametrize(
    ("attributes", "expected_areas"),
    [
        ({"rounded_rect_arc_size": 20}, [40 * 20 - (4 - np.pi) * 100]),
        ({"rounded_rect_arc_size": 99}, [np.pi * 20 * 10]),
        ({"subtype": ROI_SUBTYPE.TEXT, "text": "10 um", "text_name": "SansSerif"}, []),
        (
            {"roitype": ROI_TYPE.OVAL, "options": ROI_OPTIONS.SUB_PIXEL_RESOLUTION}
            | {"version": 228, "xd": 0.5, "yd": 0.5, "widthd": 39.0, "heightd": 19.0},
            [np.pi * 19.5 * 9.5],
        ),
    ],
    ids=["rounded corners", "clamped corners", "text", "subpixel oval"],
)
def test_imagej_rectangle_variants(tmp_path, attributes, expected_areas):
    roi = ImagejRoi(**{"roitype": ROI_TYPE.RECT, "right": 40, "bottom": 20} | attributes)
    roi.tofile(tmp_path / "a.roi")
    areas = shapely.area(read_shapes(tmp_path / "a.roi").geometries).tolist()
    assert areas == pytest.approx(expected_areas, rel=1e-3)


def test_an_imagej_spline_through_points_of_a_circle_is_that_circle(tmp_path):
    angles = np.arange(8) * np.pi / 4
    roi = ImagejRoi.frompoints(30 + 20 * np.column_stack([np.cos(angles), np.sin(angles)]))
    roi.options |= ROI_OPTIONS.SPLINE_FIT
    roi.tofile(tmp_path / "a.roi")
    [polygon] = read_shapes(tmp_path / "a.roi").geometries
    assert polygon.area == pytest.approx(400 * np.pi, rel=3e-3)


def test_a_composite_roi_with_curves_is_rejected_by_name(tmp_path):
    segments = np.array([0, 0, 0, 3, 5, 0, 9, 4, 9, 9, 4], np.float32)  # move, cubic curve, close
    roi = ImagejRoi(roitype=ROI_TYPE.RECT, multi_coordinates=segments, shape_roi_size=len(segments))
    roi.tofile(tmp_path / "a.roi")
    with pytest.raises(DataError, match="Bézier"):
        read_shapes(tmp_path / "a.roi")
