"""Files that GIS programs cache beside an input do not invalidate its results."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import rasterio
from PIL import Image

from segcore.core.errors import DataError
from segcore.io.discovery.images import list_images
from segcore.io.discovery.scanning import scan_directory
from segcore.store.files import hash_file, hash_files, hash_json
from segcore.store.records import SourceRecord

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

GEOREFERENCED_PAM = f"""<PAMDataset><SRS>{rasterio.CRS.from_epsg(32633).to_wkt()}</SRS>
<GeoTransform>500000, 10, 0, 6000000, 0, -10</GeoTransform>
<PAMRasterBand band="1"><NoDataValue>7</NoDataValue><Description>red</Description></PAMRasterBand>
</PAMDataset>"""


def cache_statistics(path):
    with rasterio.open(path) as dataset:
        dataset.tags()
        dataset.stats()
    assert "STATISTICS_MEAN" in path.with_name(f"{path.name}.aux.xml").read_text()


def hash_image(directory):
    listing = list_images(directory, None, [])
    [name] = listing.stat_signatures
    return hash_files(
        (directory / file for file in listing.get_files(name)), listing.parts.get(name)
    )


def save_image(path):
    exif = Image.Exif()
    exif[271] = "camera"
    pixels = np.random.default_rng(0).integers(0, 255, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(path, exif=exif)
    return path


@pytest.mark.parametrize("is_georeferenced", [False, True])
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "jp2"])
def test_statistics_do_not_change_the_digest(tmp_path, suffix, is_georeferenced):
    path = save_image(tmp_path / f"a.{suffix}")
    if is_georeferenced:
        (tmp_path / f"a.{suffix}.aux.xml").write_text(GEOREFERENCED_PAM)
    expected = hash_image(tmp_path)
    cache_statistics(path)
    assert hash_image(tmp_path) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("500000, 10", "500000, 20"),
        (">7<", ">8<"),
        (">red<", ">nir<"),
        ('band="1"', 'band="2"'),
        ('meridian",15', 'meridian",21'),
        ("</PAMDataset>", ""),
    ],
)
def test_georeferencing_and_band_properties_change_the_digest(tmp_path, old, new):
    save_image(tmp_path / "a.png")
    digests = {hash_image(tmp_path)}
    for content in (GEOREFERENCED_PAM, GEOREFERENCED_PAM.replace(old, new)):
        (tmp_path / "a.png.aux.xml").write_text(content)
        digests.add(hash_image(tmp_path))
    assert len(digests) == 3


def test_a_digest_recorded_without_normalization_is_still_verified(tmp_path):
    paths = [save_image(tmp_path / "a.png"), tmp_path / "a.png.aux.xml"]
    paths[1].write_text(GEOREFERENCED_PAM)
    signatures = {path.name: "outdated" for path in paths}
    source = SourceRecord(signatures, hash_json(list(map(hash_file, paths))))
    source.check_unchanged(tmp_path)
    paths[1].write_text(GEOREFERENCED_PAM.replace(">7<", ">8<"))
    with pytest.raises(DataError, match="has changed"):
        source.check_unchanged(tmp_path)


def test_uncheckpointed_edits_belong_to_a_geopackage_input(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.gpkg", autocommit=True)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("CREATE TABLE notes (note)")
        listing = scan_directory(tmp_path, [".gpkg"], "mask")
        assert (list(listing.get_files("a.gpkg")), listing.skipped) == (
            ["a.gpkg", "a.gpkg-wal"],
            [],
        )
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert list(scan_directory(tmp_path, [".gpkg"], "mask").get_files("a.gpkg")) == ["a.gpkg"]


def test_viewing_inputs_leaves_corrected_labels_in_place(project):
    project.config |= {"methods": ["felzenszwalb"], "exports": ["labels"]}
    (project.images / "b.png.aux.xml").write_text(GEOREFERENCED_PAM)
    truth = project.add_ground_truth("a.png")
    project.run_jobs("export")
    for name in ("a.png", "b.png"):
        (project.output / f"labels/felzenszwalb/{name}.tif").write_text("corrected")
    before = project.get_write_times(), project.get_write_times("labels")
    for path in (project.images / "a.png", project.images / "b.png", truth):
        cache_statistics(path)
        shutil.copy(save_image(project.directory / "overview.tif"), f"{path}.ovr")
    project.run_jobs("export")
    assert (project.get_write_times(), project.get_write_times("labels")) == before
