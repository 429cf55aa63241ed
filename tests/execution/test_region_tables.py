import json

import numpy as np
import pyogrio

import segcore


def test_one_table_with_real_units_and_parents(project):
    variants = {f"cut{n}": {"method": "learned", "regions": n} for n in (3, 20, 8)}
    settings = {
        "pixel_size": "0.5 um",
        "band_names": ["r", "g", "b"],
        "exports": ["labels", "geopackage"],
    }
    project.run_jobs(methods=list(variants), variants=variants, **settings)
    table = segcore.open_run(project.output).regions
    assert len(table) == 3 * (3 + 20 + 8)
    assert "mean_g" in table and "mean_2" not in table
    assert np.array_equal(table["area_um2"], table["area_px"] / 4)
    assert table["parent"][table["method"] == "cut3"].isna().all()
    for fine, coarse in (("cut20", "cut8"), ("cut8", "cut3")):
        own = table[(table["image"] == "day 1/c.png") & (table["method"] == fine)]
        assert set(own["parent_method"]) == {coarse}
        parents = np.append(0, own["parent"])[project.read_labels("day 1/c.png", fine)]
        assert np.array_equal(parents, project.read_labels("day 1/c.png", coarse))
    assert not (project.output / "measurements").exists()
    layer = pyogrio.read_info(project.output / "geopackage/cut8/a.png.gpkg")
    assert (layer["features"], layer["fields"][-1]) == (8, "parent_method")


def test_ground_truth_in_the_images_directory_is_paired(project):
    project.add_ground_truth("a_masks.png").rename(project.images / "a_masks.png")
    shapes = [{"label": "left", "points": [[60, 0], [120, 90]], "shape_type": "rectangle"}]
    (project.images / "b.json").write_text(json.dumps({"shapes": shapes}))
    (project.images / "b.png").write_bytes((project.images / "a.png").read_bytes())
    project.run_jobs(ground_truth=str(project.images))
    a, b, c = project.read_table("per_image")
    assert (a["image"], b["image"], c["pri"]) == ("a.png", "b.png", "")
    assert a["pri"] == b["pri"] != ""
    run = segcore.open_run(project.output)
    assert np.array_equal(*(run.result(image, "learned").truths for image in ("a.png", "b.png")))
