import numpy as np
import pytest

from segcore.methods.pmcfa.channels import compute_wavelet_energies


@pytest.mark.parametrize("level", [0, 1, 2])
def test_details_are_differences_of_neighbouring_squares(level):
    channel = np.random.default_rng(0).uniform(0, 100, (21, 30)).astype(np.float32)
    size, y, x = 2**level, 10, 13
    window = channel[y - size : y + size, x - size : x + size]
    (a, b), (c, d) = window.reshape(2, size, 2, size).mean(axis=(1, 3))
    expected = [a + b - c - d, a - b + c - d, 2**0.5 * (a - d), 2**0.5 * (b - c), a - b - c + d]
    energies = list(compute_wavelet_energies(channel, 3))[level]
    assert [energy.shape for energy in energies] == [channel.shape] * 5
    assert [4 * energy[y, x] for energy in energies] == pytest.approx(np.abs(expected), abs=1e-3)


def test_the_transform_does_not_wrap_around_the_image():
    channel = np.zeros((32, 32), np.float32)
    channel[:, 16:] = 100
    for energies in compute_wavelet_energies(channel, 3):
        assert np.max(energies, axis=0)[:, [0, -1]].max() == 0
