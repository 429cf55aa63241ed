import json
from pathlib import Path

import pytest

from segcore import UsageError
from segcore.io.discovery.pairing import describe_mask_files, pair_files, pair_in_same_directory
from segcore.io.discovery.scanning import Listing


def create_listing(*names, root=Path("truth")):
    return Listing(root, dict.fromkeys(names, ""))


@pytest.mark.parametrize(
    ("image", "truth"),
    [
        ("w/a.png", "w/a_mask.png"),
        ("a.png", "a_Masks.tif"),
        ("a.png", "a-label.png"),
        ("a.png", "a_cp_masks.png"),
        ("a.png", "a.png_mask.png"),
        ("a.png", "mask_a.png"),
        ("a_img.tif", "a_masks.tif"),
        ("img001.tif", "mask001.tif"),
        ("a.tif", "a_RoiSet.zip"),
        ("a_cp_masks.png", "a_gt.png"),
    ],
)
def test_common_naming_conventions_are_paired(image, truth):
    assert pair_files([image, "b.png"], create_listing(truth, "c_mask.png"), "truth") == {
        image: [truth]
    }


def test_an_exact_match_is_not_paired_with_another_image():
    assert pair_files(["a.png", "a_gt.png"], create_listing("a_gt.png"), "truth") == {
        "a_gt.png": ["a_gt.png"]
    }
    assert pair_files(["a.png", "a_raw.png"], create_listing("a.png"), "truth") == {
        "a.png": ["a.png"]
    }


def test_all_ambiguous_matches_are_returned():
    names = ["a.png", "a_label.png", "a_mask.png"]
    assert pair_files(["a.jpg"], create_listing(*names), "truth") == {"a.jpg": names}


def test_masks_in_the_images_directory_are_not_images():
    names = ["a.png", "a_masks.png", "b.jpg", "b.png", "c.png", "d_mask.png"]
    pairs, masks = pair_in_same_directory(names, create_listing(*set(names) - {"b.jpg"}), "truth")
    assert pairs == {"a.png": ["a_masks.png"], "b.jpg": ["b.png"]}
    assert masks == {"a_masks.png", "b.png"}
    assert "a_masks.png was segmented" in describe_mask_files(names)[0]
    with pytest.raises(UsageError, match="each be the other's ground truth"):
        pair_in_same_directory(["a.png", "a.tif"], create_listing("a.png", "a.tif"), "truth")


def test_one_annotation_file_covers_many_images(tmp_path):
    images = [{"id": 1, "file_name": "x/a.jpg"}, {"id": 2, "file_name": "b.jpg"}]
    (tmp_path / "all.json").write_text(json.dumps({"images": images, "annotations": []}))
    (tmp_path / "a.json").write_text('{"exposure": 3}')
    pairs = pair_files(
        ["a.jpg", "c.jpg"], create_listing("a.json", "all.json", root=tmp_path), "truth"
    )
    assert pairs == {"a.jpg": ["all.json"]}
    assert len(pair_files(["a.tif", "b.tif"], create_listing("fields.gpkg"), "truth")) == 2
    assert pair_files(["a.tif"], create_listing("RoiSet.zip"), "truth") == {"a.tif": ["RoiSet.zip"]}
    with pytest.raises(UsageError, match="matches an image"):
        pair_files(["a.tif", "b.tif"], create_listing("RoiSet.zip"), "truth")


def test_a_coco_entry_is_not_paired_with_the_same_name_in_another_split(tmp_path):
    document = {"images": [{"id": 1, "file_name": "train/a.png"}], "annotations": []}
    (tmp_path / "all.json").write_text(json.dumps(document))
    pairs = pair_files(
        ["train/a.png", "val/a.png"], create_listing("all.json", root=tmp_path), "truth"
    )
    assert pairs == {"train/a.png": ["all.json"]}


def test_an_unsupported_annotation_format_is_named(tmp_path):
    (tmp_path / "all.json").write_text(json.dumps([{"data": {}, "annotations": []}]))
    with pytest.raises(UsageError, match=r"all\.json: Label Studio"):
        pair_files(["a.png", "b.png"], create_listing("all.json", root=tmp_path), "truth")
