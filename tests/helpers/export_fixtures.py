"""Labels and rasters for the tests of the writers and measurements."""

import json
from dataclasses import replace

import numpy as np
import rasterio
import shapely
from skimage.measure import label

from segcore.core.raster import Georeference, Raster

RNG = np.random.default_rng(0)
# Holes, nodata, and regions that touch themselves at a corner.
LABELS = label(RNG.choice(3, (30, 40), p=[0.1, 0.62, 0.28]), connectivity=1).astype(np.int32)
RASTER = Raster(RNG.integers(0, 4096, (30, 40, 5), np.uint16), LABELS > 0, rgb=False)
NESTED = (np.abs(np.indices((30, 40)) - 15).max(axis=0) // 2 % 2 + 1).astype(np.int32)
ROTATED = (25.0, 10.0, 500_000.0, 10.0, -25.0, 4_000_000.0)


def georeference_raster(crs, transform, raster=RASTER):
    wkt = crs and rasterio.CRS.from_user_input(crs).to_wkt()
    return replace(raster, georeference=Georeference(wkt, transform))


def read_polygons(path):
    features = sorted(
        json.loads(path.read_text())["features"], key=lambda feature: feature["properties"]["label"]
    )
    assert [feature["properties"]["label"] for feature in features] == list(
        range(1, len(features) + 1)
    )
    return [shapely.geometry.shape(feature["geometry"]) for feature in features]
