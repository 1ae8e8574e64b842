"""Add the fixtures that the current format version lacks: ``python -m tests.release.record``.

It never replaces a file, since a fixture stands for what users have saved.
"""

import contextlib
import json
import lzma
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fastmeta as fm
from fastmeta._runs import checkpoints
from fastmeta._runs.archives import FORMAT_VERSION
from tests.release import cases, fits

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Counting(ThreadPoolExecutor):
    """Count the tasks, and break at one of them."""

    def __init__(self, breaks_at=None):
        super().__init__(1)
        self.count, self.breaks_at = 0, breaks_at

    def submit(self, *arguments):
        self.count += 1
        if self.count == self.breaks_at:
            raise KeyboardInterrupt
        return super().submit(*arguments)


def lacking(prefix, table, known):
    return {name: case for name, case in table.items() if f"{prefix}-{name}" not in known}.items()


def record(scratch, known):
    """Leave the files in ``scratch``, and return what they should give."""
    figures = {}
    for name, (model, data, make) in lacking("estimator", fits.ESTIMATORS, known):
        estimator = make(model, data)
        estimator.save(scratch / f"estimator-{name}.zip")
        figures[f"estimator-{name}"] = cases.figures(estimator.estimate(data)) | {
            "repr": repr(estimator),
            "report": str(estimator.report()),
            "draws": estimator.estimate(data).sample(3, 0).tolist(),
        }
    checkpoints._MIN_SECONDS_BETWEEN_SAVES = checkpoints._WORK_PER_SAVE = 0
    for name, (*_, limit, _) in lacking("checkpoint", cases.TRAININGS, known):
        if name in cases.ONLY_IN_VERSION_1:
            continue
        path = scratch / f"checkpoint-{name}.zip"
        with contextlib.suppress(KeyboardInterrupt):
            cases.run_training(name, path, limit)
        interrupted = path.read_bytes()
        estimate, n_left = cases.run_training(name, path)
        figures[f"checkpoint-{name}"] = cases.figures(estimate) | {"n_left": n_left}
        path.write_bytes(interrupted)
    for name, (model, data, make) in lacking("estimate", fits.RESULTS | fits.DIRECT, known):
        estimate = make(model, data)
        estimate.save(scratch / f"estimate-{name}.zip")
        figures[f"estimate-{name}"] = cases.figures(estimate)
        if name in fits.RESULTS:
            density = {"log_prob": float(estimate.log_prob(estimate.mean))}
            figures[f"estimate-{name}"] = fits.figures(estimate) | density
    for name, _ in lacking("checkpoint", fits.CHECKPOINTS, known):
        with contextlib.suppress(KeyboardInterrupt):
            fits.run(name, scratch / f"checkpoint-{name}.zip", interrupt=True)
        figures[f"checkpoint-{name}"] = cases.figures(fits.run(name, None)[0])
    with Counting(breaks_at=14) as broken, contextlib.suppress(KeyboardInterrupt):
        cases.run_prediction(scratch / "checkpoint-quenched.zip", broken)
    figures["checkpoint-quenched"] = {"app": cases.run_prediction(None).app.tolist()}
    fitted = fm.fit(cases.FITTED, cases.FITTED_DATA, n_simulations=3_000, random_state=0).history[1]
    fitted.save(scratch / "estimate-fit.zip")
    figures["estimate-fit"] = cases.figures(fitted) | {
        "table": str(fitted),
        "log_prob": fitted.log_prob(cases.FITTED_DATA),
    }
    derived = fitted.derive(total=lambda a, k: a + k)
    derived.save(scratch / "estimate-derived.zip")
    figures["estimate-derived"] = cases.figures(derived)
    fitted.estimator.save(scratch / "estimator-thinned.zip")
    figures["estimator-thinned"] = cases.figures(fitted.estimator.estimate(cases.FITTED_DATA))
    with contextlib.suppress(KeyboardInterrupt):
        cases.run_fit(scratch / "checkpoint-fit.zip", 200)
    figures["checkpoint-fit"] = cases.figures(cases.run_fit(None)[0])
    return figures


def main():
    warnings.simplefilter("ignore")
    folder = FIXTURES / f"v{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    known = json.loads((folder / "figures.json").read_text()) if any(folder.iterdir()) else {}
    with tempfile.TemporaryDirectory() as scratch:
        figures = known | record(Path(scratch), known) | known
        for path in Path(scratch).iterdir():
            if path.stem not in known:
                (folder / f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in figures.items()]
    (folder / "figures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
