"""What algebra says of the estimator, on seeded random samples."""

import numpy as np
import pytest

from tests import oracle
from tests.fitting import fit_quietly

pytestmark = [
    pytest.mark.parametrize("smoothing", ["auto", 0]),
    pytest.mark.parametrize("method", ["kernel", "subset"]),
]


@pytest.fixture(params=range(2))
def sample(request):
    rng = np.random.default_rng(request.param)
    x, z = rng.standard_t(4, (2, 301 + 100 * request.param))
    return 0.5 * x + z + (1 + 0.3 * np.abs(x)) * rng.standard_t(3, len(x)), x, z


@pytest.fixture
def fit(method, smoothing):
    def fit(y, x, z, **options):
        options = {"degree": 1, "n_boot": 64, "bootstrap": "pairs", **options}
        return fit_quietly(y, x, controls=z, method=method, smoothing=smoothing, **options)

    return fit


def assert_same(changed, params, draws, tolerance=1e-7):
    np.testing.assert_allclose(
        changed.params, params, rtol=tolerance, atol=tolerance * np.abs(params).min()
    )
    np.testing.assert_allclose(changed.draws.std(axis=0), draws.std(axis=0), rtol=5e-3)


@pytest.mark.parametrize(
    "units", [(1e-12, 1, 1), (1e15, 1e-12, 1), (1, 1e15, 1e-12), (1e-12, 1e-12, 1e15)]
)
def test_estimates_and_errors_follow_the_units(fit, sample, units):
    base, scaled = (
        fit(*sample),
        fit(*(unit * part for unit, part in zip(units, sample, strict=True))),
    )
    factors = units[0] / np.array([1, *units[1:]])
    assert_same(scaled, base.params * factors, base.draws * factors)
    np.testing.assert_allclose(scaled.r_squared, base.r_squared, atol=1e-9)


@pytest.mark.parametrize("shifted", range(3))
def test_a_shift_of_a_million_deviations_moves_only_the_intercept(fit, sample, shifted):
    shifts = 1e6 * np.std(sample, axis=1) * (np.arange(3) == shifted)
    base, moved = fit(*sample), fit(*(np.array(sample) + shifts[:, None]))

    def expected(params):
        return params + (shifts[0] - shifts[2] * params[..., 2:]) * [1, 0, 0]

    assert_same(moved, expected(base.params), expected(base.draws), tolerance=1e-5)


def test_negating_y_mirrors_the_rows(fit, sample):
    y, x, z = sample
    base = fit(y, x, z)
    assert_same(fit(-y, x, z), -base.params[::-1], -base.draws[:, ::-1])


def test_negating_x_mirrors_the_columns_of_a_kernel_fit_and_not_of_a_subset(fit, sample, method):
    y, x, z = sample
    x = x.round(2)  # ties, which mid-ranks treat evenly
    mirrored = fit(y, x, z, n_boot=0).params[:, ::-1] * [1, -1, 1]
    same = np.allclose(fit(y, -x, z, n_boot=0).params, mirrored, rtol=0, atol=1e-7)
    assert same == (method == "kernel")


def test_the_order_of_the_rows_does_not_matter(fit, sample):
    shuffled = np.random.default_rng(0).permutation(np.array(sample), axis=1)
    np.testing.assert_allclose(
        fit(*shuffled, n_boot=0).params, fit(*sample, n_boot=0).params, atol=1e-9
    )


def test_weighted_fits_are_at_their_optimum(fit, sample):
    weights = np.random.default_rng(0).integers(0, 4, len(sample[0]))
    weighted = fit(*sample, weights=weights, n_boot=0)
    assert weighted.n_obs == np.count_nonzero(weights)
    for cell in np.ndindex(weighted.status.shape):
        assert oracle.distance_from_optimum(weighted, *cell) < 1e-8


def test_values_of_x_that_differ_by_rounding_are_ties(fit, sample):
    y, x, z = sample
    steps = (10 * x).round()
    noisy = (steps + np.arange(len(x))) / 10 - np.arange(len(x)) / 10
    assert len(set(noisy)) > len(set(steps))
    tied, clean = (fit(y, values, z, n_boot=0) for values in (noisy, steps / 10))
    np.testing.assert_allclose(tied.n_effective, clean.n_effective)
    np.testing.assert_allclose(tied.r_squared, clean.r_squared, atol=1e-8)
