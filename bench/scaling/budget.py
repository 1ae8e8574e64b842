"""How the time and the memory of `fit` grow with ten times the budget."""

import time
import tracemalloc

import fastmeta as fm
from bench.accuracy import influenza
from bench.report import Report


def cost(per_day: int, n: int) -> tuple[float, int]:
    """Return the CPU seconds, and in a second run the most memory that was allocated at once."""
    model, counts = influenza.problem(per_day)
    start = time.process_time()
    fm.fit(model, counts, n_simulations=n, random_state=0, progress=False)
    seconds = time.process_time() - start
    tracemalloc.start()
    fm.fit(model, counts, n_simulations=n, random_state=0, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def main() -> None:
    report = Report()
    for per_day in 1, 4:
        cost(per_day, 2_000)  # Compiles.
        small, large = cost(per_day, 10_000), cost(per_day, 100_000)
        for label, less, more in zip(("time", "memory"), small, large, strict=True):
            report.check(
                f"{14 * per_day} counts: {label} of 100,000 over 10,000", more / less, high=10
            )
    report.finish()


if __name__ == "__main__":
    main()
