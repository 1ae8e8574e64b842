import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmeta as fm
from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.simulate.probe import probe

PRIOR = {"mu": (-1, 1), "sd": (0.5, 2)}


def normal(shape):
    """Make a simulator of an array, or of a dict of them."""
    if isinstance(shape, dict):
        return lambda theta, rng: {key: rng.normal(*theta, own) for key, own in shape.items()}
    return lambda theta, rng: rng.normal(*theta, shape)


def candidates(shape, **options):
    return probe(fm.Model(normal(shape), PRIOR, **options)).candidates


@pytest.mark.parametrize(
    ("shape", "names"),
    [
        ((50, 8), "raw, iid, series"),
        ((50, 9), "raw, iid, series, pooled iid, pooled series, grid, panel"),
        ((50, 37), "raw, pooled iid, pooled series, grid, panel"),
        ((200, 200), "pooled iid, pooled series, grid, panel, pooled iid + means"),
        ((50_000, 30), "pooled iid, pooled iid + means"),
        ((1000, 1000), "pooled iid"),
        ((30, 40, 50), "pooled iid, pooled series, grid, panel"),
    ],
)
def test_what_is_offered(shape, names):
    assert ", ".join(each.name for each in candidates(shape)) == names


def test_statistics_that_the_user_named_are_not_replaced():
    with pytest.raises(ShapeError, match="limit is 2,000"):
        candidates({"x": (200, 200), "y": 5}, statistics={"x": "raw"})


def test_pooled_statistics_are_those_of_the_flattened_values():
    values, lengths = np.random.default_rng(0).normal(size=(3, 60, 40)), np.full(3, 60)
    column = Batch(values.reshape(3, -1, 1), 40 * lengths)
    for pooled, plain in zip(candidates((60, 40))[:2], candidates(2400), strict=True):
        assert_array_equal(pooled(Batch(values, lengths)), plain(column))


@pytest.mark.filterwarnings("ignore::fastmeta.ConvergenceWarning")
@pytest.mark.parametrize(
    ("shape", "has_gap"),
    [
        ((50, 37), False),
        ((60, 60), True),
        ((6, 10, 50), False),
        ({"grid": (50, 50), "few": 3}, True),
        ({f"site {i}": 40 for i in range(60)}, False),
    ],
)
def test_no_shape_loses_the_textbook_posterior(shape, has_gap, tmp_path):
    model = fm.Model(normal(shape), PRIOR)
    data = model.simulate([0.3, 1.2], np.random.default_rng(0))
    arrays = list(data.values()) if isinstance(data, dict) else [data]
    arrays[0].flat[:has_gap] = np.nan
    values = np.concatenate(arrays, axis=None)[has_gap:]
    sd = values.std() / np.sqrt([len(values), 2 * len(values)])
    estimate = fm.fit(model, data, n_simulations=2_000, random_state=0, progress=False)
    assert_allclose((estimate.mean - [values.mean(), values.std()]) / sd, 0, atol=0.5)
    assert_allclose(estimate.sd, sd, rtol=0.25)
    estimate.save(tmp_path / "estimate")
    bank, loaded = estimate.simulations, fm.load(tmp_path / "estimate", model).simulations
    assert_array_equal(loaded._kind(Batch.of(bank._data)), bank._kind(Batch.of(bank._data)))


@pytest.mark.parametrize("shape", [(50, 50), (6, 10, 50)])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_an_estimator_of_wide_data_has_the_textbook_posterior(shape, elsewhere):
    model, rng = fm.Model(normal(shape), PRIOR), np.random.default_rng(0)
    if elsewhere:
        theta = model.sample_prior(1_500, 0)
        datasets = [model.simulate(each, rng) for each in theta]
        estimator = fm.from_simulations(theta, datasets, prior=PRIOR, random_state=0)
    else:
        estimator = fm.train(model, n_simulations=1_500, random_state=0)
    data = model.simulate([0.3, 1.2], rng)
    estimate, sd = estimator.estimate(data), data.std() / np.sqrt([data.size, 2 * data.size])
    assert_allclose((estimate.mean - [data.mean(), data.std()]) / sd, 0, atol=0.7)
    assert_allclose(estimate.sd, sd, rtol=0.3)
