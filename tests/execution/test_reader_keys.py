"""An image's cache keys cover the reader of its own format, and no other."""

import pytest
from PIL import Image

from segcore.execution.planner import planning


@pytest.mark.parametrize(("file_format", "expected_count"), [("ND2", 0), ("TIFF", 1), ("PNG", 3)])
def test_changed_reader_recomputes_only_images_of_its_format(
    project, monkeypatch, file_format, expected_count
):
    project.config |= {"methods": ["felzenszwalb"], "exports": ["labels"]}
    # The content determines the reader, not the suffix.
    Image.open(project.images / "a.png").save(project.images / "tiff.png", "TIFF")
    project.run_jobs()
    before = project.get_write_times()

    digests = planning.hash_readers() | {file_format: "changed"}
    monkeypatch.setattr(planning, "hash_readers", lambda: digests)
    project.run_jobs()
    assert project.count_new_artifacts(before).get("baseline", 0) == expected_count
