"""Split images into meaningful regions without labelling any.

>>> labels = segcore.segment("cat.jpg")
>>> segcore.evaluate(labels, [ground_truth])["covering"]
"""

import lazy_loader

from segcore.core.kernel_cache import ensure_kernel_cache

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so that the command
# and the Snakefile start without NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

ensure_kernel_cache()
