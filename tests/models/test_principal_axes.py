import numpy as np
import pytest
from sklearn.decomposition import PCA

from segcore.models.inputs import compute_principal_axes


@pytest.mark.parametrize(("band_count", "sample_count"), [(8, 50), (300, 20)])
def test_principal_axes_agree_with_scikit_learn(band_count, sample_count):
    samples = np.random.default_rng(0).random((band_count, sample_count))
    variances, axes = compute_principal_axes(samples)
    expected = PCA(5, svd_solver="full").fit(samples.T)
    assert len(axes) == min(band_count, sample_count)  # no bands × bands matrix
    np.testing.assert_allclose(variances[:5], expected.explained_variance_ * (1 - 1 / sample_count))
    np.testing.assert_allclose(np.abs(axes[:5] @ expected.components_.T), np.eye(5), atol=1e-9)
