import numpy as np

from segcore.core.candidates import Candidates, select_by_curve


def test_a_single_candidate_is_selected_without_a_curve():
    labels = np.array([[1, 1, 0, 2]], np.int32)
    selection = select_by_curve(Candidates.from_labels(labels), "count")
    assert selection.index == 0
    assert np.array_equal(selection.lookup[labels], labels)
