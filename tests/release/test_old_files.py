"""What any release saved opens with the same numbers, and its checkpoints resume."""

import json
import lzma
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastmeta as fm
from fastmeta._inference.amortised.regression import gate, layers
from fastmeta._inference.checks.noise import N_REPLICATES
from fastmeta._inference.model import warp
from fastmeta._inference.simulate.blocks import N_REPEATED
from fastmeta._inference.storage.version1 import stream_plan
from fastmeta._inference.summaries import normal_scores
from fastmeta._linear import ridge
from fastmeta._runs.seeds import stream
from tests.release import cases, fits
from tests.release.record import FIXTURES, Counting

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*simulations gave NaN", "ignore::fastmeta.MultimodalWarning"
)

FIGURES = {
    (path.parent.name, name): figures
    for path in sorted(FIXTURES.glob("v*/figures.json"))
    for name, figures in json.loads(path.read_text()).items()
}


# Some of the saved data follow a cosine or a cycle, which the test of the raw values can see.
patterned = pytest.mark.filterwarnings(
    "ignore::fastmeta.ConvergenceWarning", "ignore::fastmeta.MisfitWarning"
)


def each(prefix, names):
    keys = [(v, name) for name in names for v, stored in FIGURES if stored == f"{prefix}-{name}"]
    return pytest.mark.parametrize(("version", "name"), keys)


def unpack(version, name, folder):
    path = folder / f"{name}.zip"
    path.write_bytes(lzma.decompress((FIXTURES / version / f"{name}.zip.xz").read_bytes()))
    return path, FIGURES[version, name]


def assert_figures(estimate, recorded):
    for key, found in cases.figures(estimate).items():
        assert_allclose(found, recorded[key], rtol=1e-6, err_msg=key)


def assert_table(estimate, recorded):
    """Compare the heading and the rows. The note under them may be reworded."""
    n_lines = 1 + len(estimate.names)
    found, wanted = (table.splitlines()[:n_lines] for table in (str(estimate), recorded["table"]))
    assert [line.split() for line in found] == [line.split() for line in wanted]


@pytest.mark.parametrize("name", ["raw", "iid", "series"])
def test_built_in_statistics_of_format_1(name):
    recorded = json.loads((FIXTURES / "estimates-v1.json").read_text())[name]
    recorded |= json.loads((FIXTURES / "spreads-v1.json").read_text())[name]
    estimate = fm.load(FIXTURES / f"estimator-v1-{name}.zip").estimate(recorded["data"])
    assert_figures(estimate, recorded)
    assert_allclose(
        estimate.sample(2_000, 0).mean(axis=0), recorded["mean"], atol=estimate.sd.max() / 4
    )


@each("estimator", fits.ESTIMATORS)
def test_an_estimator_opens_whole(version, name, tmp_path):
    (path, recorded), (model, data, _) = (
        unpack(version, f"estimator-{name}", tmp_path),
        fits.ESTIMATORS[name],
    )
    alone = fm.load(path, statistics=model.statistics)
    alone.save(tmp_path / "again")
    for estimator in alone, fm.load(path, model), fm.load(tmp_path / "again", model):
        assert_figures(estimator.estimate(data), recorded)
        if name != "new-prior":  # Its draws come from a sampler, which may improve.
            assert_allclose(estimator.estimate(data).sample(3, 0), recorded["draws"], rtol=1e-6)
        assert (repr(estimator), str(estimator.report())) == (recorded["repr"], recorded["report"])


@each("estimator", ["refined"])
def test_a_region_comes_back(version, name, tmp_path):
    model, data, _ = fits.ESTIMATORS[name]
    estimator = fm.load(unpack(version, f"estimator-{name}", tmp_path)[0], model)
    assert abs(estimator.assess(n_simulations=200, random_state=0).theta - data).max() < 3


@each("estimate", ["fit"])
def test_an_estimate_opens_whole(version, name, tmp_path):
    path, recorded = unpack(version, f"estimate-{name}", tmp_path)
    for estimate in fm.load(path), fm.load(path, cases.FITTED):
        assert_figures(estimate, recorded)
        assert_table(estimate, recorded)
        assert estimate.log_prob(cases.FITTED_DATA) == pytest.approx(recorded["log_prob"], abs=0.05)
        assert_allclose(estimate.sample(2_000, 0).std(axis=0), recorded["sd"], rtol=0.15, atol=0.05)
        assert len(estimate.simulations) == estimate.n_simulations - 1


@each("estimate", fits.RESULTS)
def test_a_result_with_simulations_opens_whole(version, name, tmp_path):
    (path, recorded), model = unpack(version, f"estimate-{name}", tmp_path), fits.RESULTS[name][0]
    alone = fm.load(path, statistics=model.statistics)
    alone.save(tmp_path / "again")
    for estimate in alone, fm.load(path, model), fm.load(tmp_path / "again", model):
        assert_figures(estimate, recorded)
        assert_table(estimate, recorded)
        found = fits.figures(estimate)
        for key in "converged", "n_simulations":
            assert found[key] == recorded[key], key
        for key in "history", "theta", "statistics":
            assert_allclose(found[key], recorded[key], rtol=1e-6, err_msg=key)
        if estimate is not alone or name != "hierarchy":  # A file cannot hold a prior's function.
            density = estimate.log_prob(recorded["mean"])
            assert density == pytest.approx(recorded["log_prob"], abs=0.05)
        assert_allclose(estimate.sample(2_000, 0).std(axis=0), recorded["sd"], rtol=0.15)


@patterned
@each("estimate", fits.RESULTS)
def test_a_fit_builds_on_saved_simulations(version, name, tmp_path):
    (path, recorded), (model, data, _) = (
        unpack(version, f"estimate-{name}", tmp_path),
        fits.RESULTS[name],
    )
    bank = fm.load(path, model).simulations
    estimate = fm.fit(model, data, n_simulations=300, simulations=bank, random_state=1)
    assert estimate.n_simulations <= 300
    assert len(estimate.simulations) > len(bank)
    assert np.array_equal(estimate.simulations.theta[: len(bank)], bank.theta)
    # The saved posterior rests on few simulations, so it fixes the place only to within its width.
    assert_allclose((estimate.mean - recorded["mean"]) / recorded["sd"], 0, atol=1)
    assert_allclose(np.log2(estimate.sd / recorded["sd"]), 0, atol=1)


@each("estimate", ["derived", *fits.DIRECT])
def test_an_estimate_without_simulations_opens_whole(version, name, tmp_path):
    path, recorded = unpack(version, f"estimate-{name}", tmp_path)
    assert_figures(fm.load(path), recorded)


@each("estimator", ["thinned"])
def test_the_estimator_of_a_fit_opens_whole(version, name, tmp_path):
    path, recorded = unpack(version, f"estimator-{name}", tmp_path)
    estimator = fm.load(path, cases.FITTED)
    assert_figures(estimator.estimate(cases.FITTED_DATA), recorded)
    assert estimator.assess(n_simulations=300, random_state=0).coverage.min() > 0.7


@each("checkpoint", ["fit"])
def test_a_fit_resumes_and_loses_no_simulation(version, name, tmp_path):
    path, recorded = unpack(version, f"checkpoint-{name}", tmp_path)
    estimate, n_simulated = cases.run_fit(path)
    assert n_simulated <= 201
    assert_allclose(estimate.mean, recorded["mean"], atol=0.3 * min(recorded["sd"]))


def finished_in(path):
    """Return the θ whose results a checkpoint of version 2 holds, and its notes."""
    with np.load(path) as file:
        rounds = [name for name in file.files if f"{name} theta" in file.files]
        theta = np.vstack([file[f"{name} theta"][: len(file[name])] for name in rounds])
        return set(map(tuple, theta)), json.loads(file["header.json"])["notes"]


@patterned
@each("checkpoint", fits.CHECKPOINTS)
def test_a_fit_resumes_and_repeats_no_simulation(version, name, tmp_path):
    (path, recorded), case = unpack(version, f"checkpoint-{name}", tmp_path), fits.CHECKPOINTS[name]
    finished, notes = finished_in(path)
    assert 0.9 * case.limit < len(finished) < 0.8 * case.n_simulations
    assert ("statistics" in notes) == (name == "fit-settled")
    estimate, simulated = fits.run(name, path)
    assert len(finished.intersection(map(tuple, simulated))) <= N_REPLICATES  # With new seeds.
    assert finished < set(map(tuple, estimate.simulations.theta))
    assert len(simulated) <= case.n_simulations - len(finished)
    assert_allclose((estimate.mean - recorded["mean"]) / recorded["sd"], 0, atol=0.5)
    assert_allclose(np.log(estimate.sd / recorded["sd"]), 0, atol=np.log(1.5))


@patterned
@pytest.mark.parametrize("name", ["fit-unsettled", "fit-settled"])
def test_a_fit_of_format_2_is_migrated_only_by_its_own_run_and_resumes_again(name, tmp_path):
    path, case = unpack("v2", f"checkpoint-{name}", tmp_path)[0], fits.CHECKPOINTS[name]
    before, model = path.read_bytes(), fm.Model(case.simulate, **case.model)
    with pytest.raises(ValueError, match="differs in random_state"):
        fm.fit(model, case.data, n_simulations=case.n_simulations, random_state=1, checkpoint=path)
    assert path.read_bytes() == before
    (first, _), (again, simulated) = fits.run(name, path), fits.run(name, path)
    assert cases.figures(again) == cases.figures(first)
    assert (len(simulated), again.n_simulations) == (1 + N_REPEATED, case.n_simulations)
    assert again.simulations._has_values[[0, -1]].tolist() == [False, True]


@patterned
@pytest.mark.parametrize("name", ["fit-unsettled", "fit-batched"])
def test_a_checkpoint_of_format_2_serves_as_earlier_simulations(name, tmp_path):
    path, case = unpack("v2", f"checkpoint-{name}", tmp_path)[0], fits.CHECKPOINTS[name]
    model, options = fm.Model(case.simulate, **case.model), {"simulations": path, "random_state": 0}
    estimate = fm.fit(model, case.data, n_simulations=0, **options)
    assert set(map(tuple, estimate.simulations.theta)) == finished_in(path)[0]
    with pytest.raises(ValueError, match="differs in data"):
        fm.fit(model, np.add(case.data, 1), n_simulations=0, **options)


@each("checkpoint", ["density"])
def test_a_stream_of_nets_resumes_and_loses_no_simulation(version, name, tmp_path):
    path, recorded = unpack(version, f"checkpoint-{name}", tmp_path)
    estimate, n_simulated = cases.run_training(name, path)
    assert n_simulated <= recorded["n_left"]
    assert_allclose([estimate.mean, estimate.sd], [recorded["mean"], recorded["sd"]], atol=0.03)


@each("checkpoint", [name for name in cases.TRAININGS if name != "density"])
def test_a_training_resumes_and_loses_no_simulation(version, name, tmp_path):
    path, recorded = unpack(version, f"checkpoint-{name}", tmp_path)
    estimate, n_simulated = cases.run_training(name, path)
    assert n_simulated <= recorded["n_left"]
    assert_figures(estimate, recorded)
    again, n_simulated = cases.run_training(name, path)
    assert n_simulated < 20
    assert cases.figures(again) == cases.figures(estimate)


@pytest.fixture
def corrected_method(monkeypatch):
    monkeypatch.setattr(gate, "_STEPS_PER_UNIT", 37)
    monkeypatch.setattr(layers, "_MIN_ROWS_PER_CELL", 5_000)
    monkeypatch.setattr(normal_scores, "_MAX_ROWS", 20_000)
    monkeypatch.setattr(ridge, "_VARIANCE_FLOOR", 0.1)
    monkeypatch.setattr(warp, "_GAIN_TO_BEND", 1)


@each("estimator", fits.ESTIMATORS)
def test_a_correction_leaves_a_saved_estimator_alone(version, name, tmp_path, corrected_method):
    test_an_estimator_opens_whole(version, name, tmp_path)


@each("checkpoint", ["streaming", "streaming-sizes", "streaming-whole"])
def test_a_correction_loses_no_streamed_simulation(version, name, tmp_path, corrected_method):
    path, recorded = unpack(version, f"checkpoint-{name}", tmp_path)
    estimate, n_simulated = cases.run_training(name, path)
    assert n_simulated <= recorded["n_left"]
    assert_allclose(estimate.mean, recorded["mean"], atol=0.1 * min(recorded["sd"]))
    assert_allclose(estimate.sd, recorded["sd"], rtol=0.1)


@pytest.mark.parametrize("name", ["streaming", "streaming-sizes"])
def test_moments_of_format_1_are_never_added_to_other_cells(name, tmp_path, monkeypatch):
    monkeypatch.setattr(stream_plan, "stream", lambda seed, *place: stream(seed, "other", *place))
    path, _ = unpack("v1", f"checkpoint-{name}", tmp_path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="come out differently here"):
        cases.run_training(name, path)
    assert path.read_bytes() == before


@each("checkpoint", ["quenched"])
def test_a_prediction_resumes_and_loses_no_chain(version, name, tmp_path):
    path, recorded = unpack(version, f"checkpoint-{name}", tmp_path)
    with Counting() as executor:
        assert_allclose(cases.run_prediction(path, executor).app, recorded["app"], rtol=1e-6)
    assert executor.count == 5  # Of 16.


def test_a_pilot_of_format_1_resumes(tmp_path):
    def run(path):
        counter = cases.Counter(cases.noisy)
        model = fm.Model(counter, {"a": (0, 1)}, batched=True)
        estimator = fm.train(model, n_simulations=3_000, random_state=0, checkpoint=path)
        return cases.figures(estimator.estimate([0.5])), counter.n_rows

    figures, n_simulated = run(shutil.copy(FIXTURES / "training-checkpoint-v1.zip", tmp_path))
    assert figures == run(None)[0]
    assert n_simulated < 1_000


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_what_has_no_save_still_unpickles():
    content = lzma.decompress((FIXTURES / "v1" / "learners.pickle.xz").read_bytes())
    views, moments, slopes, *learners = pickle.loads(content)
    assert_allclose(moments.solve()[0], slopes)
    for learner, labels in learners:
        assert learner.predict(views).tolist() == labels
