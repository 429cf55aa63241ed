import numpy as np
import pytest

pytest.importorskip("torch")

from segcore.analysis.tracking.linking import link_frames
from segcore.training.tracking import collect_examples, fit_weights
from segcore.training.tracking_movies import simulate_movie


def count_identity_errors(movie, weights):
    """Count track splits and merges; the labels are the true track IDs."""
    links = link_frames(movie.frames, weights=weights)
    pair_count = len(links.drop_duplicates(["label", "track_id"]))
    return 2 * pair_count - links["label"].nunique() - links["track_id"].nunique()


def test_training_reduces_errors_on_unseen_simulations():
    rng = np.random.default_rng(0)
    movies = [simulate_movie(rng, max_count=60) for _ in range(20)]
    examples = [example for movie in movies[:15] for example in collect_examples(movie, None)]
    untrained, trained = (fit_weights({"simulated": examples}, None, n, rng) for n in (1, 200))
    before, after = (
        sum(count_identity_errors(movie, weights) for movie in movies[15:])
        for weights in (untrained, trained)
    )
    assert after < before / 2
