"""Write docs/performance.md, and the tables and plots of the README, from bench/results/."""

import re
import statistics
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from bench.accuracy.joint import PUBLISHED as NPE
from bench.accuracy.sbibm import LATER, MEAN_TARGETS, PUBLISHED, means, outcome
from bench.figures import count, figures, origin, origin_in, quote, span, values
from bench.plot import plot_accuracy, plot_example
from bench.report import RESULTS, read
from bench.speed.targets import progress, ratio, share

ROOT = Path(__file__).parents[1]
TEMPLATE = ROOT / "bench" / "performance.md.jinja"
COLUMNS = {"one": "One core", "all": "All cores", "avx2": "AVX2"}


def speed_runs() -> dict[str, Any]:
    """Read each column's run. A processor without AVX-512 has no need of the last."""
    names = {column: f"speed-{setting}" for setting, column in COLUMNS.items()}
    return {key: read(name) for key, name in names.items() if (RESULTS / f"{name}.json").exists()}


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def machine() -> str:
    runs: dict[str, list[str]] = {}
    for column, run in speed_runs().items():
        facts = run["machine"]
        versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
        text = f"{facts['processor']}, OpenBLAS kernel {facts['blas_kernel']}; {versions}"
        runs.setdefault(text, []).append(column)
    facts = read("speed-one")["machine"]
    return "\n".join(f"- {' and '.join(columns)}: {text}." for text, columns in runs.items()) + (
        f"\n- Limits of one core: it reads {facts['bytes_read'] / 1e9:.0f} GB/s, fills new memory "
        f"at {facts['bytes_written'] / 1e9:.0f} GB/s, and does {facts['multiply_adds'] / 1e9:.0f} "
        "billion float64 multiply-adds a second in `dgemm`."
    )


def kernels() -> str:
    def cell(name: str, run: dict[str, Any]) -> str:
        case, facts = run["cases"][name], run["machine"]
        reached, limit = share(case, facts)
        text = f"{ratio(case):.2f}"
        if reached > 0:
            text += f"; {reached:.0%} of {limit}"
        return f"{text} (missed)" if progress(case, facts)[0] < 1 else text

    runs, one = speed_runs(), read("speed-one")
    rows = [
        [
            name,
            f"{1e3 * case['ours']:.3g}",
            min(case["peers"], key=case["peers"].get),
            progress(case, one["machine"])[1],
            *(cell(name, run) for run in runs.values()),
            f"{max(case['first_call'] - case['ours'], 0):.1f}",
        ]
        for name, case in one["cases"].items()
    ]
    return table(["Case", "ms", "Fastest peer", "Target, one core", *runs, "Compile, s"], rows)


def comparison() -> str:
    rows = [
        [
            task,
            method,
            f"{result['error']:.3f}",
            f"{result['coverage']:.1%}" if result["coverage"] else "",
            f"{result['fit_seconds']:.3g}",
            f"{1e6 * result['predict_seconds']:,.0f}",
        ]
        for task, methods in read("comparison")["tasks"].items()
        for method, result in methods.items()
    ]
    return table(["Task", "Method", "Error", "90% coverage", "Fit, CPU s", "µs per data set"], rows)


def sbibm() -> str:
    runs = read("sbibm")
    columns = [[*PUBLISHED, "**Mean**", "**Wins, ties, losses**"]]
    for index, n in enumerate(MEAN_TARGETS):
        ours, published = means(runs, n), [best[index] for best in PUBLISHED.values()]
        outcomes = list(map(outcome, ours, published))
        tally = ", ".join(str(outcomes.count(each)) for each in ("win", "tie", "loss"))
        for scores, last in (ours, tally), (published, ""):
            columns.append([*(f"{x:.3f}" for x in (*scores, sum(scores) / len(scores))), last])
        later = [best[index] for best in LATER.values()]
        columns.append([*(f"{x:.3f}".replace("nan", "") for x in (*later, np.mean(later))), ""])
    header = ["Task", *(x for n in MEAN_TARGETS for x in (f"`fit`, {n:,}", "2021", "Later"))]
    return table(header, [list(row) for row in zip(*columns, strict=True)])


def sbibm_headline() -> str:
    rows = []
    for index, n in enumerate(MEAN_TARGETS):
        best = ([each[index] for each in scores.values()] for scores in (PUBLISHED, LATER))
        scores = np.array([means(read("sbibm"), n), *best])
        known = scores[:, np.isfinite(scores[2])]
        label = f"{n:,}" + f", on the {known.shape[1]} tasks with later results" * (
            known.size < scores.size
        )
        rows.append([label, *(f"{x:.3f}" for x in known.mean(axis=1))])
    return table(["Simulations", "`fit`", "Lueckmann et al., 2021", "Later results"], rows)


def real_headline() -> str:
    def tally(part: str) -> tuple[int, int]:
        cases = [
            [statistics.median(run[key] for run in runs) for key in ("shift", "width")]
            for runs in by_case(part).values()
        ]
        return sum(shift <= 0.35 and width <= 1.3 for shift, width in cases), len(cases)

    return (
        "Of {1} models with real or raw data and wide priors, such as regressions, series, ODEs "
        "and grids, `fit` is within 0.35 sd and 1.3 times the width of the exact posterior on "
        "{0}. Of {3} further ones, it is on {2}."
    ).format(*tally("cases"), *tally("unseen"))


def by_case(part: str) -> dict[str, list[dict[str, Any]]]:
    runs: dict[str, list[dict[str, Any]]] = {}
    for run in read(f"real_data-{part}"):
        runs.setdefault(run["case"], []).append(run)
    return runs


def real_data() -> str:
    rows = [
        [
            f"`{case}`",
            *(f"{statistics.median(run[key] for run in runs):.2f}" for key in ("shift", "width")),
            str(sum(run["converged"] for run in runs)),
            f"{min(run['cpu_seconds'] for run in runs):.0f}",
        ]
        for case, runs in by_case("cases").items()
    ]
    return table(["Case", "Shift, in sds", "Width", "Converged, of 3", "Least CPU s"], rows)


def beside_the_peer(name: str) -> list[tuple[Any, Any]]:
    """Pair each of our runs, which come first, with the peer's on the same case."""
    runs = read(name)
    return list(zip(runs[: len(runs) // 2], runs[len(runs) // 2 :], strict=True))


def nuts() -> str:
    pairs = beside_the_peer("real_data-nuts")
    keys = "with_compiling", "cpu_seconds"
    rows = [
        [
            f"`{ours['case']}`",
            f"{ours['shift']:.2f}, {ours['width']:.2f}",
            *(f"{x:.1f}" for x in (ours["cpu_seconds"], *(theirs[key] for key in keys))),
        ]
        for ours, theirs in pairs
    ]
    ratios = (
        statistics.geometric_mean(a["cpu_seconds"] / b[key] for a, b in pairs) for key in keys
    )
    rows.append(["**Ours over theirs, geometric mean**", "", "", *(f"{x:.2f}" for x in ratios)])
    return table(["Case", "Shift, width", "`fit`, CPU s", "NUTS with compiling", "Without"], rows)


def first_run() -> str:
    found = {
        key.partition(":")[0]: x[-1]
        for key, x in figures("first_run").items()
        if "now" in key.split()[-1]
    }
    names = {"README": "The README's example", "demo": "`python -m fastmeta`"}
    rows = [
        [name, *(f"{found[f'{key}, {state}']:.1f} s" for state in ("cold", "warm"))]
        for key, name in names.items()
    ]
    return table(["Process", "Cold", "Warm"], rows)


def groups() -> str:
    found, rows = figures("groups-cases") | figures("groups-growth"), []
    for case in (key.removesuffix(": shift") for key in found if key.endswith(": shift")):
        shared, own = (
            ", ".join(f"{found[f'{case}: {kind}{key}'][0]:.2f}" for key in ("shift", "width"))
            for kind in ("", "own_")
        )
        cost = found[f"{case}: converged of 3, and CPU s"]
        rows.append([f"`{case}`", shared, own, *(f"{x:.0f}" for x in cost)])
    return table(
        ["Case", "Shared: shift, width", "The groups' own", "Converged, of 3", "CPU s"], rows
    )


def influenza() -> str:
    found = figures("influenza")
    rows = [
        [*each[1].split(", "), f"{shift[0]:.2f}", f"{found[f'{each[1]}: worst sd'][0]:.2f}"]
        for key, shift in found.items()
        if (each := re.match(r"(.* a day.*): worst mean", key))
    ]
    return table(["Counts", "Budget", "Worst mean, in sds", "Worst sd, as a factor"], rows)


def flows() -> str:
    rows = [
        [
            f"`{ours['case']}`",
            *(f"{x['shift']:.2f}, {x['width']:.2f}" for x in (ours, theirs)),
            str(theirs["n_epochs"]),
            *(f"{x:,.0f}" for x in (ours["cpu_seconds"], theirs["cpu_seconds"], theirs["in_full"])),
        ]
        for ours, theirs in beside_the_peer("real_data-flows")
    ]
    header = "Case|`fit`: shift, width|BayesFlow|Its epochs|`fit`, CPU s|BayesFlow|For 100 epochs"
    return table(header.split("|"), rows)


def many() -> str:
    rows = [
        [
            f"`{run['case']}`",
            *(f"{run[key]:.2f}" for key in ("shift", "width")),
            "Yes" if run["converged"] else "No",
            f"{run['cpu_seconds']:.0f}",
            f"{run['peak_megabytes'] / 1e3:.2f}",
        ]
        for run in read("real_data-many")
    ]
    return table(["Case", "Shift", "Width", "Converged", "CPU s", "Peak GB"], rows)


def sbibm_speed() -> str:
    results = read("sbibm-speed")
    rows = [
        [
            task,
            *(f"{side['seconds']:.3g} s, C2ST {side['c2st']:.3f}" for side in (ours, theirs)),
            f"{theirs['seconds'] / ours['seconds']:.0f}",
        ]
        for (task, ours), theirs in zip(
            results["fastmeta"].items(), results["sbi"].values(), strict=True
        )
    ]
    return table(["Task", "`fit`", "sbi 0.28", "Ratio of CPU times"], rows)


def joint() -> str:
    runs = {(run["task"], run["method"]): run for run in read("joint")}
    scores = {key: sum(run["c2st"]) / len(run["c2st"]) for key, run in runs.items()}
    rows = [
        [
            task,
            f"{scores[task, 'density']:.3f}",
            f"{NPE[task]:.3f}",
            f"{runs[task, 'density']['seconds']:.0f}",
            f"{scores[task, 'local']:.3f}" if (task, "local") in scores else "",
        ]
        for task in PUBLISHED
    ]
    columns = [scores[task, "density"] for task in NPE], NPE.values()
    rows.append(["**Mean**", *(f"{sum(each) / len(NPE):.3f}" for each in columns), "", ""])
    return table(["Task", '`"density"`', "Published NPE", "Our CPU s", "The default"], rows)


def density_speed() -> str:
    results, stages = read("density-speed"), ("training", "drawing")
    rows = [
        [
            task,
            *(
                f"{ours[s]:.3g} s against {theirs[s]:.0f}: {theirs[s] / ours[s]:.0f}×"
                for s in stages
            ),
            f"{ours['c2st']:.3f} against {theirs['c2st']:.3f}",
        ]
        for task, ours in results["fastmeta"].items()
        for theirs in [results["sbi"][task]]
    ]
    return table(["Task", "Training, against sbi 0.28", "Drawing", "C2ST"], rows)


def origins() -> str:
    """Say which code the page's benchmarks measured, and name those that differ from the most."""
    template = TEMPLATE.read_text(encoding="utf-8")
    names = {origin_in(read("speed-one")["header"]): ["the kernels"]}
    for path in sorted(RESULTS.glob("*.txt")):
        module, _, part = path.stem.partition("-")
        is_quoted = f"{module} {part}".strip() in template or f"`{part}`" in template
        if re.search(rf"bench\.(\w+\.)?{module}\b", template) and is_quoted:
            names.setdefault(origin(path.stem), []).append(f"`{path.stem}`")
    usual, *others = sorted(names, key=lambda key: -len(names[key]))
    rest = (f" Those of {', '.join(names[key])} are of {key}." for key in others)
    return f"The figures are of {usual}, with two cores.{''.join(rest)}"


def performance() -> str:
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    return template.render(globals(), count=count, quote=quote, span=span, values=values, min=min)


def readme() -> str:
    """Write between each pair of marks what the function of that name returns."""
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    marks = r"(<!-- (\w+) -->\n).*?(<!-- end of \2 -->)"
    return re.sub(marks, lambda x: f"{x[1]}\n{globals()[x[2]]()}\n\n{x[3]}", text, flags=re.DOTALL)


PAGES = {"README.md": readme, "docs/performance.md": performance}


def main() -> None:
    for page, text in PAGES.items():
        (ROOT / page).write_text(text(), encoding="utf-8")
    plot_accuracy(ROOT / "docs" / "accuracy.png")
    plot_example(ROOT / "docs" / "earthquakes.png")


if __name__ == "__main__":
    main()
