"""Zelinka's Table 2 at the paper's scale: 55 classes, and 100,000 rows in each set."""

import time
import warnings

import fastmeta as fm
from bench.papers.fusion_tasks import phonemes
from bench.report import Report, peak_megabytes


def main() -> None:
    warnings.simplefilter("ignore", fm.ConvergenceWarning)
    report, (phi, psi) = Report(), phonemes(0)

    def accuracy(**options: object) -> float:
        return 100 * fm.PosteriorFusion(random_state=0, **options).fit(*phi).score(*psi)

    apriori = accuracy(method="apriori")  # This also loads the kernels and learns the first map.
    start = time.process_time()
    fit = fm.PosteriorFusion(method="aposteriori", random_state=0).fit(*phi)
    report.check("26 linear iterations, CPU seconds", time.process_time() - start, high=5)
    report.check("Peak memory of the process, with both sets, GB", peak_megabytes() / 1e3, high=1)
    first, last = (accuracy(method="apriori", map=fit.history_[i]) for i in (0, 25))
    mse, sigmoid = accuracy(method="mse"), accuracy(method="aposteriori", unit="sigmoid")
    report.show("Algorithm 1, iteration 1, iteration 26", [apriori, first, last])
    report.check("The gains between them", [first - apriori, last - first], low=0.01)
    report.show("MSE, sigmoid unit", [mse, sigmoid])
    report.check("Linear unit less MSE", last - mse, low=-0.6, high=0.6)
    report.check("Sigmoid unit less MSE", sigmoid - mse, low=1.5)
    for method in ("average", "product", "entropy", "log-linear"):
        report.show(method, accuracy(method=method))
    report.finish()


if __name__ == "__main__":
    main()
