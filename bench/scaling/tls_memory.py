"""Peak memory of a million nets, whose table at 1,000 points would take 8 GB."""

import numpy as np

from bench.report import Report, peak_megabytes
from fastmeta import tls


def main() -> None:
    report, samples = Report(), np.random.default_rng(0).random(1_000) ** 2
    options = {"n_neurons": 20, "target_error": 0.01, "sizes": [20], "domain": (0, 1)}
    result = tls.predict(
        samples, n_nets=10**6, n_uniform=1_000, random_state=0, progress=False, **options
    )
    report.show("APP(20)", result.app)
    report.check("Peak memory of the process, MB", peak_megabytes(), high=500)
    report.finish()


if __name__ == "__main__":
    main()
