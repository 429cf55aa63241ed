"""A function's digest changes exactly when code that it can reach changes."""

import pytest

from segcore.pipeline.user_code import scan_user_code

SOURCES = {
    "own_methods.py": '''
import numpy as np
import own_package.filters
from own_package import constants as settings
from own_star import *
from skimage.segmentation import slic as split

SIZE = 101
UNUSED = 102
TABLE = {}
TABLE["key"] = 103
previous = TABLE.setdefault("other", 119)
_ = np.random.seed(120)
DEFAULT = 121

def register(function):
    TABLE[function] = 1

@register
def registered():
    return 104

class Model:
    def predict(self):
        return 105

def segment(image, radius=DEFAULT, count=122):
    """Version 106."""
    from own_late import late
    own_package.filters.smooth(image)  # 107
    return split(image), SIZE, TABLE, Model(), settings.LIMIT, starred(), late(), np.pi, 108

def other(image):
    import pandas
    return 109

if __name__ == "__main__":
    print(110)
''',
    "own_package/__init__.py": "from .constants import *\nfrom .filters import *",
    "own_package/filters.py": "from .constants import SIGMA\ndef smooth(x): return SIGMA, 111\n"
    "def sharpen(x): return 112",
    "own_package/constants.py": "SIGMA = 113\nLIMIT = 114\nOTHER = 115",
    "own_star.py": "def starred(): return 116\ndef unstarred(): return 117",
    "own_late.py": "import sys\ndef late(): return getattr(sys.modules[__name__], 'f'), 118\n"
    "def f(): return 123",
}
REACHABLE = ["101", "103", "104", "105", "108", "111", "113", "114", "116", "118", "slic"]
REACHABLE += ["119", "120", "121", "122", "123"]
UNREACHABLE = ["102", "106", "107", "109", "110", "112", "115", "117", "pandas"]


def scan_sources(directory, edited="absent"):
    for name, source in SOURCES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source.replace(edited, edited + "0"))
    return scan_user_code("own_methods:segment", str(directory))


@pytest.mark.parametrize("edited", REACHABLE + UNREACHABLE)
def test_only_reachable_code_is_hashed(tmp_path, edited):
    has_changed = scan_sources(tmp_path / "before") != scan_sources(tmp_path / "after", edited)
    assert has_changed == (edited in REACHABLE)


def test_reachable_libraries_are_listed(tmp_path):
    assert {"numpy", "skimage"} <= set(scan_sources(tmp_path).libraries)


def test_an_installed_package_lists_the_libraries_that_it_imports(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages/own_plugin").mkdir(parents=True)
    (package / "__init__.py").write_text("import os\nfrom .filters import smooth")
    (package / "filters.py").write_text("import numpy\ndef smooth(x):\n    from scipy import fft")
    monkeypatch.syspath_prepend(package.parent)
    code = scan_user_code("own_plugin:smooth", str(tmp_path))
    assert code.libraries == ("numpy", "own_plugin", "scipy")
