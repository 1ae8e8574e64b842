"""Measure `fit` on real and raw data, against its targets.

cases     sixteen models, against their exact posteriors
coverage  90% intervals, on data sets from the prior
wider     priors 100 times wider
starved   the verdict on those sixteen and the eight unseen, with 400 to 1,600 simulations
hard      six problems that defeat fixed statistics
unseen    eight further models, of which only `labour` had a part in designing the method
train     `train` on a grid, a panel and trials, with no statistics written
shapes    the joint draws of `train` on a ring, two moons and mirror modes
growth    time and memory with more values and more simulations
flows     CPU time against BayesFlow 2 (pip install bayesflow), which takes half an hour
nuts      CPU time against NUTS with the true likelihood (pip install numpyro)
cores     the time on one core and on two
many      regressions with 50 to 300 coefficients
release   sbibm, against another checkout (pip install --no-deps sbibm==1.1.0)
retrain   the time of `train` on influenza, against another checkout

Results are kept in bench/results, unless names, --simulations, --seeds or --peer-seconds change.
"""

import argparse
import sys
from pathlib import Path

from bench.accuracy.sbibm import PUBLISHED
from bench.real_data import accuracy, amortised, catalogue, timing
from bench.real_data.growth import growth
from bench.real_data.measure import BUDGET
from bench.real_data.release import release, release_train
from bench.real_data.timing import PEER_SECONDS
from bench.report import Report, write

# Each part's function, and the names that it runs.
PARTS = {
    "cases": (accuracy.cases, catalogue.CASES),
    "coverage": (accuracy.coverage, accuracy.COVERAGE_CASES),
    "wider": (accuracy.wider, catalogue.WIDER),
    "starved": (accuracy.starved, catalogue.CASES + catalogue.UNSEEN),
    "hard": (accuracy.hard, catalogue.HARD),
    "unseen": (accuracy.cases, catalogue.UNSEEN),
    "train": (amortised.raw, amortised.RAW_CASES),
    "shapes": (amortised.shapes, tuple(amortised.SHAPES)),
    "growth": (growth, ("panel",)),
    "flows": (timing.flows, timing.CASES),
    "nuts": (timing.nuts, timing.CASES),
    "cores": (timing.cores, timing.CASES),
    "many": (timing.many, timing.REGRESSIONS),
    "release": (release, tuple(PUBLISHED)),
    "retrain": (release_train, ("influenza",)),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench.real_data",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("names", nargs="*", help="some of the part's cases; by default all")
    parser.add_argument("--data", type=Path, help="the .npz of posteriordb's data and draws")
    parser.add_argument("--release", type=Path, help="another checkout of fastmeta")
    parser.add_argument("--simulations", type=int, default=BUDGET, help="the budget of a fit")
    parser.add_argument("--seeds", type=int, help="runs of each case; by default 3, for sales 5")
    parser.add_argument("--count", type=int, default=100, help="data sets per model, for coverage")
    parser.add_argument(
        "--peer-seconds",
        type=float,
        default=PEER_SECONDS,
        help="the most for BayesFlow to train in full on a case",
    )
    options = parser.parse_intermixed_args()

    known = PARTS[options.part][1]
    given = options.simulations, options.seeds, options.peer_seconds
    changed = given != (BUDGET, None, PEER_SECONDS)
    options.keep = not (options.names or changed)
    options.names = options.names or list(known)
    if not set(options.names) <= set(known):
        parser.error(f"the names for {options.part} are {', '.join(known)}")
    has_archive = options.data and options.data.is_file()
    if any(map(catalogue.needs_archive, options.names)) and not has_archive:
        parser.error("give the .npz of posteriordb's data and draws as --data=PATH")
    has_checkout = options.release and (options.release / "fastmeta").is_dir()
    if options.part in ("release", "retrain") and not has_checkout:
        parser.error("give the root of another checkout of fastmeta as --release=PATH")
    return options


def main() -> None:
    options, report = parse(), Report()
    runs = PARTS[options.part][0](report, options)
    if options.keep:
        write(f"real_data-{options.part}", runs)
    sys.argv = ["real_data", options.part]  # The report names its file after these.
    report.finish(options.keep)


if __name__ == "__main__":
    main()
