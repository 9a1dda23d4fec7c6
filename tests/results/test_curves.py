from math import comb

import numpy as np
import pytest

from tracenorm.errors import InputError
from tracenorm.results import Examples, Row, accuracy_curve, load_examples, paired_test, save_outcomes, summarise
from tracenorm.results.statistics import median_interval


def minimal_row(path, distances, **columns):
    """A distance of 0 is a misclassified image, and an infinite one a failure."""
    distances = np.array(distances, np.float32)
    n, failed = len(distances), np.isinf(distances)
    outcomes = dict.fromkeys(("distance", "l2", "linf", "nuclear", "rank", "pixels", "passes"), distances)
    outcomes |= {"index": 2 * np.arange(n), "label": np.zeros(n, int), "clean_correct": distances > 0}
    outcomes |= {"success": ~failed, "robust": failed}
    two, images = np.zeros(2, int), np.zeros((2, 1, 2, 2))
    save_outcomes(path, outcomes, Examples(np.array([4, 2]), two, two, two, images, images))
    columns = {"checkpoint": "a", "attack": "deepfool", "norm": "l2", "eps": None} | columns
    return Row(**columns, **summarise(outcomes, minimal=True), outcomes=str(path))


def test_the_curve_starts_at_the_clean_accuracy_and_ends_at_the_failures(tmp_path):
    curve = accuracy_curve(minimal_row(tmp_path / "a", [0, 2, 1, 2, np.inf]))
    assert curve.radii.tolist() == [0, 1, 2] and curve.accuracy == pytest.approx([0.8, 0.6, 0.2])
    assert [curve.at(radius) for radius in (0.5, 1, 100)] == pytest.approx([0.8, 0.6, 0.2])


def test_the_band_holds_the_whole_true_curve_in_95_of_100_samples(tmp_path):
    rng, held = np.random.default_rng(0), []
    for _ in range(100):
        curve = accuracy_curve(minimal_row(tmp_path / "a", rng.random(100)))
        held.append(((curve.low <= 1 - curve.radii) & (1 - curve.radii <= curve.high)).all())
    assert np.mean(held) >= 0.93 and (curve.high - curve.low).max() < 0.28


@pytest.mark.parametrize(("n", "ranks"), [(5, (0, np.inf)), (6, (1, 6)), (20, (6, 15)), (100, (40, 61))])
def test_the_medians_interval_has_the_tabulated_ranks(n, ranks):
    assert median_interval(np.arange(n, 0, -1.0)) == ranks


def test_a_row_has_its_medians_interval_and_its_examples_their_distances(tmp_path):
    row = minimal_row(tmp_path / "a", [0, 1, 2, 3, 4, 5, np.inf])
    assert (row.median_low, row.median_distance, row.median_high) == (1, 3.5, np.inf)
    assert load_examples(row.outcomes).distance.tolist() == [2, 1]


def test_the_paired_test_counts_failures_as_infinite_and_leaves_out_ties(tmp_path):
    first = minimal_row(tmp_path / "a", [np.inf, np.inf, 0, *[2] * 8])
    second = minimal_row(tmp_path / "b", [np.inf, 9, 1, *[1] * 8])
    assert paired_test(first, second) == pytest.approx((9, 1, 1, 2 * (1 + comb(10, 1)) / 2**10))
    assert paired_test(first, first) == (0, 0, 11, 1)


@pytest.mark.parametrize(
    ("other", "cause"), [({"images": "b"}, "images"), ({"norm": "l1"}, "threat"), ({"eps": 1}, "radius")]
)
def test_rows_that_cannot_be_paired_are_refused(tmp_path, other, cause):
    with pytest.raises(InputError, match=cause):
        paired_test(minimal_row(tmp_path / "a", [1, 2, 3]), minimal_row(tmp_path / "b", [1, 2, 3], **other))
