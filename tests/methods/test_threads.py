import warnings
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from skimage import data
from threadpoolctl import threadpool_info, threadpool_limits

import segcore
from segcore.core.blas import limit_blas_threads

PHOTO = data.astronaut()[::4, ::4]


def get_blas_thread_counts():
    """Return those of NumPy and SciPy. OpenCV may bundle a BLAS too, which segcore never calls."""
    pools = (pool for pool in threadpool_info() if "opencv" not in pool["filepath"])
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    before = cv2.getNumThreads()
    cv2.setNumThreads(3)
    with threadpool_limits(3, "blas"):
        yield
    cv2.setNumThreads(before)


def test_blas_limit_holds_until_the_last_overlapping_context_exits(three_threads):
    first, second = limit_blas_threads(), limit_blas_threads()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = get_blas_thread_counts()
    second.__exit__(None, None, None)
    assert (during, get_blas_thread_counts()) == ({1}, {3})


def test_blas_limit_is_restored_after_an_exception(three_threads):
    with pytest.raises(KeyError), limit_blas_threads():
        raise KeyError
    assert get_blas_thread_counts() == {3}


@pytest.mark.parametrize("method", ["gest", "redundancy", "pmcfa", "felzenszwalb"])
def test_concurrent_calls_agree_and_leave_global_state_unchanged(three_threads, method):
    cv2.setNumThreads(1)
    expected, filters = segcore.segment(PHOTO, method), list(warnings.filters)
    cv2.setNumThreads(3)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(segcore.segment, [PHOTO] * 8, [method] * 8))
    assert all(np.array_equal(labels, expected) for labels in results)
    assert (get_blas_thread_counts(), cv2.getNumThreads()) == ({3}, 3)
    assert not [f for f in warnings.filters if f[0] == "ignore" and f not in filters]
