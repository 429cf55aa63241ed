"""Listing a directory."""

import pytest

from segcore import UsageError
from segcore.io.discovery.pairing import pair_files
from segcore.io.discovery.scanning import scan_directory
from segcore.store.layout import OutputLayout


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_scan_follows_links_once_and_skips_results(tmp_path):
    create_files(
        tmp_path, "a.JPG", "a.jgw", "sub/b.jpg", "old/.segcore/x", "old/overlays/m/c.jpg", "x.nef"
    )
    OutputLayout(tmp_path / "old").methods.write_text('["m"]')
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    listing = scan_directory(tmp_path, {".jpg"}, "images")
    assert list(listing.stat_signatures) == ["a.JPG", "sub/b.jpg"]
    assert list(listing.get_files("a.JPG")) == ["a.JPG", "a.jgw"]
    with pytest.raises(UsageError, match=r"holds no file that is read, such as \.png.*1 \.nef"):
        scan_directory(tmp_path, {".png"}, "images")


def test_pairing_uses_the_relative_path_without_suffix(tmp_path):
    create_files(tmp_path, "a.png", "a.jpg.tif", "sub/b.png", "c.1.png")
    listing = scan_directory(tmp_path, {".png", ".tif"}, "truth")
    assert pair_files(["a.jpg", "a.bmp", "b.jpg", "sub/b.jpg", "c.1.jpg"], listing, "truth") == {
        "a.jpg": ["a.jpg.tif"],
        "a.bmp": ["a.png"],
        "sub/b.jpg": ["sub/b.png"],
        "c.1.jpg": ["c.1.png"],
    }
