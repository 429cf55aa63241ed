"""Label movies with known lineage: the public ones, simulated ones, and augmentations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from scipy.spatial import KDTree

# The first and last frame of each block. Blocks share a frame, but no link.
SPLITS = {
    "epidermis": {"training": (0, 7), "validation": (7, 10), "test": (10, 14)},
    "migration": {"training": (0, 17), "validation": (17, 30), "test": (30, 42)},
}


@dataclass(frozen=True)
class Movie:
    """Label frames numbered by track.

    Attributes:
        frames: TYX or TZYX track IDs.
        parents: The parent track ID of each track that has one.
        spacing: The pixel spacing of each spatial axis.
    """

    frames: np.ndarray
    parents: dict[int, int]
    spacing: tuple[float, ...]


def read_movie(directory: Path, first_frame: int, last_frame: int) -> Movie:
    """Read a block of frames from `tracks.tif` and `tracks.txt`.

    Args:
        directory: The movie's directory. A line of `tracks.txt` is a track's ID, first frame,
            last frame and parent.
        first_frame: The index of the first frame.
        last_frame: The index of the last frame, inclusive.

    Returns:
        The block, with unit spacing.
    """
    frames = tifffile.imread(directory / "tracks.tif")[first_frame : last_frame + 1]
    tracks = np.loadtxt(directory / "tracks.txt", dtype=int).tolist()
    parents = {track: parent for track, _, _, parent in tracks if parent}
    return Movie(frames, parents, (1.0,) * (frames.ndim - 1))


def augment_movie(movie: Movie, rng: np.random.Generator, frame_step: int = 1) -> Movie:
    """Crop, deform and subsample a 2D movie, and delete some of its objects.

    Args:
        movie: A TYX movie.
        rng: The random generator.
        frame_step: The stride along T.

    Returns:
        At most 8 frames.
    """
    frames = movie.frames[rng.integers(frame_step) :: frame_step]
    start = rng.integers(max(len(frames) - 5, 1))
    shape = np.array(frames.shape[1:])
    crop_shape = (shape * rng.uniform(0.55, 1, 2)).astype(int)
    origin = np.where(rng.random(2) < 0.5, 0, shape - crop_shape)
    grid = np.indices(crop_shape, dtype=np.float32)
    amplitude, miss_rate = rng.uniform(0, 7), rng.choice([0, 0, 0.01, 0.04])
    outputs = []
    for frame in frames[start : start + 8]:
        indices = []
        for axis in range(2):
            wave = rng.normal(0, 0.015, 2).astype(np.float32)
            warp = amplitude * np.sin(wave[0] * grid[0] + wave[1] * grid[1] + rng.uniform(0, 7))
            indices.append((grid[axis] + origin[axis] + warp).astype(int).clip(0, shape[axis] - 1))
        lookup = np.arange(frame.max() + 1, dtype=frame.dtype)
        lookup[rng.random(len(lookup)) < miss_rate] = 0
        outputs.append(lookup[frame[tuple(indices)]])
    return Movie(np.stack(outputs), movie.parents, movie.spacing)


def simulate_movie(rng: np.random.Generator, ndim: int = 2, max_count: int = 150) -> Movie:
    """Simulate ellipsoids that move, repel each other, divide, die and go undetected.

    Density, speed, persistence, elongation, daughter size and stage drift vary between movies.

    Args:
        rng: The random generator.
        ndim: The number of spatial axes, 2 or 3.
        max_count: The upper bound of the initial object count, which is log-uniform.

    Returns:
        A movie of 6 frames.
    """
    spacing = np.array([rng.uniform(1, 3), 1, 1][-ndim:])
    count = int(np.exp(rng.uniform(0, np.log(max_count))))
    radius = rng.uniform(4, 8 if ndim == 2 else 5)
    separation = radius * np.exp(rng.uniform(np.log(2.2), np.log(9 if ndim == 2 else 5)))
    extent = separation * (count + 1) ** (1 / ndim)
    speed = separation * np.exp(rng.uniform(np.log(0.01), np.log(0.22)))
    persistence, size_std = rng.choice([0, 0.5, 0.9, 0.98]), rng.choice([0, 0.1, 0.25])
    size_noise, shape_std = rng.choice([0, 0.02, 0.06]), rng.choice([0, 0.15, 0.4])
    division_rate, death_rate = rng.choice([0.01, 0.04, 0.1]), rng.choice([0, 0.01, 0.04])
    division_rate = np.maximum(division_rate, 0.2 / count)
    miss_rate, drift_std = rng.choice([0, 0.02, 0.08]), rng.choice([0, 0, 0.1, 0.5]) * separation
    daughter_scale = rng.choice([0.5 ** (1 / ndim), rng.uniform(0.6, 1), 1], p=[0.5, 0.35, 0.15])
    division_distance = rng.uniform(0.9, 2)
    is_enclosed = rng.random() < 0.5

    track_ids, next_id = np.arange(1, count + 1), count + 1
    parents: dict[int, int] = {}
    positions = rng.uniform(0, extent, (count, ndim))
    velocities = rng.normal(0, speed, (count, ndim))
    radii = radius * np.exp(rng.normal(0, size_std, count))
    log_shapes = rng.normal(0, shape_std, (count, ndim, ndim))
    margin = np.full(ndim, 2 * radius if is_enclosed else 0.0)
    shape = tuple(np.ceil((extent + 2 * margin) / spacing).astype(int))
    frames = np.zeros((6, *shape), np.uint16)
    for t, frame in enumerate(frames):
        for _ in range(3 if t else 12):
            positions = _separate_objects(positions, radii)
        is_detected = rng.random(len(radii)) >= miss_rate
        observed_radii = radii * np.exp(rng.normal(0, size_noise, len(radii)))
        objects = (track_ids, positions + margin, observed_radii, log_shapes)
        _draw_ellipsoids(frame, spacing, *(values[is_detected] for values in objects))

        events = rng.random(len(radii))
        mothers = np.flatnonzero((events < division_rate) & (radii > 0.75 * radius))
        survivors = np.setdiff1d(np.flatnonzero(events < 1 - death_rate), mothers)
        # A spontaneous object copies a random one, at a random position.
        arrivals = rng.permutation(len(radii))[: rng.binomial(len(radii), death_rate)]
        indices = np.concatenate([survivors, mothers, mothers, arrivals])
        new_ids = next_id + np.arange(len(indices) - len(survivors))
        parents |= dict(
            zip(new_ids.tolist(), np.tile(track_ids[mothers], 2).tolist(), strict=False)
        )
        track_ids, next_id = np.concatenate([track_ids[survivors], new_ids]), next_id + len(new_ids)
        axes = rng.normal(size=(len(mothers), ndim))
        axes *= division_distance * daughter_scale / np.linalg.norm(axes, axis=1, keepdims=True)
        axes *= radii[mothers, None]
        positions, velocities, radii, log_shapes = (
            values[indices] for values in (positions, velocities, radii, log_shapes)
        )
        daughters = slice(len(survivors), len(survivors) + 2 * len(mothers))
        positions[daughters] += np.vstack([axes, -axes])
        radii[daughters] *= daughter_scale
        positions[daughters.stop :] = rng.uniform(0, extent, (len(arrivals), ndim))
        noise = rng.normal(0, speed, velocities.shape) * np.exp(rng.normal(0, 0.3, (len(radii), 1)))
        velocities = persistence * velocities + np.sqrt(1 - persistence**2) * noise
        positions += velocities
        log_shapes = 0.95 * log_shapes + rng.normal(0, 0.3 * shape_std, log_shapes.shape)
        margin += rng.normal(0, drift_std, ndim)
    return Movie(frames, parents, tuple(spacing))


def _separate_objects(positions: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Move each pair of overlapping balls apart by most of their overlap."""
    pairs = KDTree(positions).query_pairs(2 * radii.max(initial=0), output_type="ndarray")
    offsets = positions[pairs[:, 1]] - positions[pairs[:, 0]]
    distances = np.linalg.norm(offsets, axis=1) + 1e-9
    shifts = offsets * (0.4 * (radii[pairs].sum(axis=1) - distances).clip(0) / distances)[:, None]
    positions = positions.copy()
    np.add.at(positions, pairs[:, 1], shifts)
    np.subtract.at(positions, pairs[:, 0], shifts)
    return positions


def _draw_ellipsoids(
    frame: np.ndarray,
    spacing: np.ndarray,
    track_ids: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
    log_shapes: np.ndarray,
) -> None:
    """Draw into `frame`; a pixel inside several ellipsoids goes to the relatively nearest."""
    nearest = np.ones(frame.shape)
    log_axes, rotations = np.linalg.eigh((log_shapes + log_shapes.mT) / 2)
    semi_axes = radii[:, None] * np.exp(log_axes - log_axes.mean(axis=1, keepdims=True))
    for track_id, centre, axes, rotation in zip(
        track_ids, centres, semi_axes, rotations, strict=True
    ):
        starts = ((centre - axes.max()) / spacing).astype(int).clip(0, frame.shape)
        stops = ((centre + axes.max()) / spacing + 1).astype(int).clip(0, frame.shape)
        window = tuple(map(slice, starts, stops))
        offsets = (np.moveaxis(np.indices(stops - starts), 0, -1) + starts) * spacing - centre
        distances = ((offsets @ rotation / axes) ** 2).sum(axis=-1)
        is_inside = distances < nearest[window]
        nearest[window][is_inside] = distances[is_inside]
        frame[window][is_inside] = track_id
