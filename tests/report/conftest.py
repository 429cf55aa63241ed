import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

STRIPE_IMAGE_NAMES = [
    "a/<img src=x onerror=alert(1)><!--<script>\"'&#%.png",
    "a/plain.png",
    "b/other.png",
]


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def create_square_labels(count, size):
    """Return a (96, 96) label map of `count` squares, at most 16, with edges of `size` pixels."""
    label_ids = np.arange(1, 17).reshape(4, 4)
    square = np.pad(np.ones((size, size)), (2, 22 - size))
    return np.kron(np.where(label_ids <= count, label_ids, 0), square)


@pytest.fixture(scope="session")
def cli_runner():
    """A function that runs `segcore run images` in a directory and returns its output directory."""

    def run_cli(directory, settings, *options):
        (directory / "settings.json").write_text(json.dumps(settings))
        command = [sys.executable, "-m", "segcore", "run", "images", "--cores", "1"]
        command += ["--configfile", "settings.json", *options]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert "report.html" in process.stdout, process.stdout + process.stderr
        return directory / "results"

    return run_cli


@pytest.fixture(scope="session")
def stripe_image_names():
    """The scored images of `stripes_output`, by ascending score of the method `theirs`."""
    return STRIPE_IMAGE_NAMES


@pytest.fixture(scope="session")
def stripes_output(tmp_path_factory, cli_runner):
    """A scored run on grey stripes, in which `theirs` has candidates of 8, 4 and 2 stripes."""
    directory = tmp_path_factory.mktemp("private directory")
    stripes = np.tile(np.arange(8, dtype=np.uint8).repeat(12), (64, 1))
    candidates = np.empty((1, 3), object)
    candidates[0] = [stripes, stripes // 2, stripes // 4]
    names = [*STRIPE_IMAGE_NAMES, "b/wrong_shape.png"]
    ground_truths = np.zeros_like(stripes), stripes // 4, stripes // 2, stripes[:9]
    for name, ground_truth in zip(names, ground_truths, strict=True):
        save_image(directory / "images" / name, 30 * stripes)
        save_image(directory / "truth" / name, ground_truth)
        (directory / "theirs" / name).parent.mkdir(parents=True, exist_ok=True)
        savemat((directory / "theirs" / name).with_suffix(".mat"), {"segs": candidates})
    (directory / "images/<b>broken.png").write_text("no image")
    savemat(directory / "theirs/<b>broken.mat", {"segs": candidates})
    (directory / "images/notes.docx").touch()
    variants = {
        "theirs": {"from": str(directory / "theirs"), "level": 2},
        "finest": {"from": "theirs"},
    }
    settings = {"ground_truth": "truth", "methods": [*variants], "variants": variants}
    return cli_runner(directory, settings)


@pytest.fixture(scope="session")
def wells_output(tmp_path_factory, cli_runner):
    """A run without ground truth, at 2 µm per pixel and with a dim and a bright class.

    Six wells in `control` have 9 squares of size 10, and six in `treated` have 4 of size 16. There
    are two outliers: an empty well, and one with small squares.
    """
    directory = tmp_path_factory.mktemp("wells")
    label_maps = {f"control/{index}.png": create_square_labels(9, 10) for index in range(6)}
    label_maps |= {f"treated/{index}.png": create_square_labels(4, 16) for index in range(6)}
    label_maps["control/empty.png"] = create_square_labels(0, 10)
    label_maps["treated/small.png"] = create_square_labels(4, 4)
    for name, labels in label_maps.items():
        save_image(directory / "images" / name, np.where(labels == 1, 250, 100 * (labels > 0)))
        save_image(directory / "external" / name, labels)
        if name.endswith("0.png"):
            save_image(directory / "annotations" / name, np.where(labels == 1, 2, labels > 0))
    settings = {
        "methods": ["external"],
        "variants": {"external": {"from": "external"}},
        "pixel_size": "2 um",
        "classes": {"examples": "annotations"},
    }
    return cli_runner(directory, settings)


@pytest.fixture(scope="session")
def large_output(tmp_path_factory, cli_runner):
    """A run of `objects` on a stack of five planes, and on a strip that needs an overview."""
    directory = tmp_path_factory.mktemp("large")
    rows, columns = np.indices((96, 96)) % 32 - 16
    discs = np.where(np.hypot(rows, columns) < 9, 200, 20).astype(np.uint8)
    stack, strip = np.full((5, 96, 96), 20, np.uint8), np.full((96, 8400), 20, np.uint8)
    stack[0, :32], stack[2], strip[:, 6000:6096] = discs[:32], discs, discs
    save_image(directory / "images/strip.png", strip)
    tifffile.imwrite(directory / "images/stack.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    settings = {"methods": ["objects"], "objects": {"region_size": 24}, "exports": []}
    return cli_runner(directory, settings)


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page_loader(browser):
    """A function that opens a page.

    Script errors, dialogs and requests outside the page's directory fail the test.
    """
    pages, unexpected_events = [], []

    def load_page(path, **device_options):
        def check_request(request):
            if not request.url.startswith((path.parent.as_uri(), "data:")):
                unexpected_events.append(request.url)

        page = browser.new_page(**device_options)
        pages.append(page)
        for event_name in ("pageerror", "dialog"):
            page.on(event_name, lambda event: unexpected_events.append(event))
        page.on("request", check_request)
        page.goto(path.as_uri())
        page.wait_for_selector("body.ready")
        return page

    yield load_page
    for page in pages:
        page.close()
    assert not unexpected_events
