import dataclasses
import errno
import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from scipy import stats

import fastmeta as fm
from tests import models

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastmeta.MisfitWarning", "ignore::fastmeta.MultimodalWarning"
)

BOX = dict.fromkeys("abc", (-1, 1))
DATA = np.random.default_rng(0).uniform(-1.2, 1.2, (300, 3))


def fit(prior=BOX, method="local", **options):
    return fm.train(
        fm.Model(models.noisy_theta, prior, **options),
        n_simulations=2_000,
        method=method,
        random_state=0,
    )


@pytest.fixture
def path(tmp_path):
    fit().save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize(
    "options",
    [
        {"method": "linear"},
        {"prior": {"a": stats.lognorm(1), "b": stats.poisson(2), "c": stats.norm()}},
        {
            "prior": {("a", "b", "c"): stats.dirichlet([1, 2, 3])},
            "constraint": lambda t: t[0] < t[1],
        },
        {"constraint": lambda t: True},
        {"constraint": lambda t: t[0] < t[1] < t[2]},
        {"constraint": lambda t: 0.5 < t @ t < 1},
        {"constraint": lambda t: t[0] * t[1] > 0.1 or t[2] < -0.5},
    ],
)
def test_loading_and_pickling_keep_the_bits(tmp_path, options):
    estimator = fit(**options)
    estimator.save(tmp_path / "first")
    fm.load(tmp_path / "first").save(tmp_path / "second")
    estimate = estimator.estimate_many(DATA)
    for copy in fm.load(tmp_path / "second"), pickle.loads(pickle.dumps(estimator)):
        assert models.bits(copy.estimate_many(DATA)) == models.bits(estimate)
        assert str(copy.report()) == str(estimator.report())
    assert models.bits(pickle.loads(pickle.dumps(estimate))) == models.bits(estimate)


def test_a_new_process_needs_no_simulator(tmp_path):
    estimator = fm.train(fm.examples.ma2("series"), n_simulations=2_000, random_state=0)
    data = models.simulate(estimator.model, 500)[1]
    estimator.save(tmp_path / "ma2")
    np.save(tmp_path / "data", data)
    script = """if True:
        import numpy as np, fastmeta as fm
        estimate = fm.load("ma2").estimate_many(np.load("data.npy"))
        np.save("out", np.hstack([estimate.mean[:, None], estimate.sample(50, 0)]))
    """
    subprocess.run([sys.executable, "-Wignore", "-c", script], cwd=tmp_path, check=True)
    here = estimator.estimate_many(data)
    assert np.array_equal(
        np.load(tmp_path / "out.npy"), np.hstack([here.mean[:, None], here.sample(50, 0)])
    )


def test_a_constraint_that_cannot_be_kept_exactly_says_so(tmp_path):
    estimator = fit(constraint=lambda t: t[1] < np.sin(5 * t[0]))
    with pytest.warns(UserWarning, match="load\\(path, model\\)"):
        estimator.save(tmp_path / "wave")
    assert models.bits(
        fm.load(tmp_path / "wave", estimator.model).estimate_many(DATA)
    ) == models.bits(estimator.estimate_many(DATA))
    a, b, _ = fm.load(tmp_path / "wave").estimate_many(DATA).mean.T
    assert np.all(b < np.sin(5 * a) + 0.1)


def test_the_model_brings_back_what_a_file_cannot_hold(tmp_path, normal):
    data, path = np.arange(50) % 5, tmp_path / "normal"
    refined = normal.refine(data, n_simulations=1_000, random_state=0)
    refined.estimator.save(path)
    assert models.bits(fm.load(path, statistics=models.mean_and_sd).estimate(data)) == models.bits(
        refined.estimator.estimate(data)
    )
    assert str(fm.load(path, normal.model).assess(random_state=0)) == str(
        refined.estimator.assess(random_state=0)
    )
    for call, message in [
        (lambda: fm.load(path).estimate(data), "needs the statistics function mean_and_sd"),
        (lambda: fm.load(path).assess(), "has no model"),
        (lambda: fm.load(path, fm.examples.ma2()), "parameters are"),
        (
            lambda: fm.load(path, models.normal(constraint=lambda t: t[0] > 0)),
            "prior or constraint",
        ),
        (
            lambda: fm.load(path, models.normal(statistics=lambda y: y[:2])),
            "does not give the statistics",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_changed_model_is_noticed(path):
    for changed in (
        fm.Model(lambda theta, rng: rng.normal(theta + 0.4, 0.1), BOX),
        fm.Model(models.noisy_theta, BOX | {"c": (-2, 1)}),
    ):
        with pytest.warns(fm.SimulationWarning, match="train again"):
            fm.load(path, changed)
    with pytest.raises(TypeError):
        fm.load(True)


def test_saving_runs_no_simulation(tmp_path):
    available = [True]

    def simulate(theta, rng):
        assert available
        return rng.normal(theta, 0.1)

    model = fm.Model(simulate, BOX, constraint=lambda t: t[0] < t[1])
    estimator = fm.train(model, n_simulations=500, random_state=0)
    available.clear()
    estimator.save(tmp_path / "saved")
    assert models.bits(fm.load(tmp_path / "saved").estimate(DATA[0])) == models.bits(
        estimator.estimate(DATA[0])
    )


def test_loading_and_saving_loses_nothing(tmp_path):
    estimator = fit(constraint=lambda t: t[0] < t[1], statistics=["raw", np.sum])
    refined = estimator.refine([0, 0.5, 0], n_rounds=1, n_simulations=500, random_state=0)
    refined.estimator.save(tmp_path / "first")
    changed = dataclasses.replace(estimator.model, simulate=lambda t, rng: rng.normal(t, 0.2))
    with pytest.warns(fm.SimulationWarning, match="train again"):
        loaded = [fm.load(tmp_path / "first"), fm.load(tmp_path / "first", changed)]
    for each in loaded:
        each.save(tmp_path / "second")
        assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()
        with pytest.warns(fm.SimulationWarning, match="train again"):
            fm.load(tmp_path / "second", changed)


def test_a_file_with_no_signature_gains_its_models(tmp_path):
    model, path = fm.Model(models.noisy_theta, BOX), tmp_path / "saved"
    fm.from_simulations(*models.simulate(model, 500), prior=BOX, random_state=0).save(path)
    fm.load(path, model).save(path)
    with pytest.warns(fm.SimulationWarning, match="train again"):
        fm.load(path, fm.Model(lambda theta, rng: rng.normal(theta, 0.2), BOX))


def rewritten(path, name, content):
    target = path.with_name("changed")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.namelist():
            if member != name or content is not None:
                new.writestr(member, content if member == name else old.read(member))
    return target


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_every_array_is_checked(tmp_path):
    path = tmp_path / "saved"
    fit(constraint=lambda t: t[0] < t[1]).save(path)
    with np.load(path) as archive:
        arrays = {name: archive[name] for name in archive.files if name != "header.json"}
    assert len(arrays) > 50
    for name, array in arrays.items():
        for content in npy(array[None]), npy(array.astype(np.float32)):
            with pytest.raises(ValueError, match="Cannot read"):
                fm.load(rewritten(path, f"{name}.npy", content))
        if name.endswith(
            ("coef", "intercept", "table", "whiteners", "means", "ranks", "starts", "nodes")
        ):
            for content in npy(array[:-1]), npy(array[..., :-1]), None:
                if content or not name.endswith("nodes"):
                    with pytest.raises(ValueError, match="Cannot read"):
                        fm.load(rewritten(path, f"{name}.npy", content))


def test_truncated_foreign_newer_and_absurd_files(path):
    whole, header = path.read_bytes(), json.loads(zipfile.ZipFile(path).read("header.json"))
    for change, message in [
        ({"version": 99}, "newer fastmeta"),
        ({"rows": [1, 10**15]}, "absurd"),
        ({"kind": "training checkpoint"}, "holds a"),
        ({"names": 3}, "Cannot read"),
        ({"posterior": {"kind": "flow"}}, "'flow', which needs a newer fastmeta"),
        ({"statistics": [header["statistics"][0] | {"revision": 2}]}, "needs a newer fastmeta"),
    ]:
        with pytest.raises(ValueError, match=message):
            fm.load(rewritten(path, "header.json", json.dumps(header | change)))
    huge = npy(np.zeros(3)).replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }")
    for content in huge, npy(np.array([print], object)):
        with pytest.raises(ValueError, match="claims shape"):
            fm.load(rewritten(path, "prior_sd.npy", content))
    flipped = bytearray(whole)
    flipped[whole.index(b"\x93NUMPY", len(whole) // 2) + 128] ^= 1  # An array's first value.
    for content in b"", whole[:-100], whole[:100], pickle.dumps({}), bytes(flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged or of another format"):
            fm.load(path)


def test_a_failed_write_leaves_the_earlier_file(path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        fit(method="linear").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
