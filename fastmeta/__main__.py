"""Fit the 1978 influenza outbreak: ``python -m fastmeta``."""

import argparse
import io
import sys
import time

import numpy as np

import fastmeta as fm


def main() -> None:
    """Fit and print."""
    parser = argparse.ArgumentParser(prog="python -m fastmeta", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    seed = parser.parse_args().seed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has Greek letters.

    counts = fm.examples.INFLUENZA_COUNTS
    print("Influenza in a boarding school, 1978. Boys in bed, of 763:", *counts)
    print("Fitting an SIR model.\n", flush=True)
    start = time.perf_counter()
    estimate = fm.fit(fm.examples.influenza(), counts, random_state=seed)
    beta, gamma, _ = estimate.sample(20_000, random_state=seed).T
    seconds = time.perf_counter() - start

    low, high = np.quantile(beta / gamma, [0.05, 0.95])
    print(estimate)
    print("\nβ (beta), γ (gamma): daily rates of infection and recovery. d: overdispersion.")
    print(
        f"R₀ = β/γ = {np.mean(beta / gamma):.2f}, with a 90% interval of {low:.2f} to {high:.2f}."
    )
    print(f"The fit took {seconds:.1f} s.")


if __name__ == "__main__":
    main()
