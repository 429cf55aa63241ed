"""Cloud optimised GeoTIFF (COG) output through GDAL's COG driver."""

import shutil
from typing import BinaryIO

import numpy as np
import rasterio
import rasterio.shutil

from segcore.core import label_maps
from segcore.core.parallel import parallel_map
from segcore.core.raster import Georeference, Shape, Window
from segcore.io.writers.pyramids import TILE_SIZE, WindowReader

_GDAL_OPTIONS = {"GDAL_CACHEMAX": 64 * 2**20}
_INTERMEDIATE_OPTIONS = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes"}
_COG_OPTIONS = {
    "blocksize": TILE_SIZE,
    "compress": "deflate",
    "level": 1,
    "resampling": "nearest",
    "bigtiff": "if_safer",
}


def write_cog(
    file: BinaryIO,
    read_values: WindowReader,
    shape: Shape,
    dtype: np.dtype,
    georeference: Georeference,
    *,
    nodata: int | None,
    read_mask: WindowReader | None,
    colours: np.ndarray | None,
) -> None:
    """Write one band as a COG with nearest-neighbour overviews.

    The driver can only copy a complete dataset, so the windows first go to a tiled GeoTIFF. Both
    files are held compressed in memory, where GDAL can neither leave a sidecar nor misread a path.

    Args:
        file: The output, open for writing.
        read_values: Returns a window of the band, in `dtype`. It may be called from any thread.
        shape: The band's (height, width).
        dtype: An unsigned integer type.
        georeference: The transform, and no CRS or one for which `has_geo_keys` is true.
        nodata: The nodata value to declare, if any.
        read_mask: Returns a bool window that is False for nodata. None writes no mask.
        colours: A (values, 3) uint8 palette, if any.
    """
    profile = {
        "height": shape[0],
        "width": shape[1],
        "count": 1,
        "dtype": dtype,
        "nodata": nodata,
        "crs": georeference.crs,
        "transform": rasterio.Affine(*georeference.transform),
    }

    def read_window(window: Window) -> tuple[Window, np.ndarray, np.ndarray | None]:
        return window, read_values(window), read_mask(window) if read_mask else None

    with rasterio.MemoryFile() as intermediate, rasterio.MemoryFile() as cog:
        with rasterio.Env(**_GDAL_OPTIONS):
            with intermediate.open(driver="GTiff", **profile, **_INTERMEDIATE_OPTIONS) as dataset:
                if colours is not None:
                    dataset.write_colormap(1, dict(enumerate(map(tuple, colours.tolist()))))
                windows = label_maps.list_windows(shape)
                for window, values, mask in parallel_map(read_window, windows):
                    gdal_window = rasterio.windows.Window.from_slices(*window)
                    dataset.write(values, 1, window=gdal_window)
                    if mask is not None:
                        dataset.write_mask(mask, window=gdal_window)
            rasterio.shutil.copy(intermediate.name, cog.name, driver="COG", **_COG_OPTIONS)
        shutil.copyfileobj(cog, file)
