import importlib.util
import re
import subprocess
import sys
import types
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastmeta as fm
from bench import tables
from fastmeta._base import errors
from tests.docs.examples import CHECKS
from tests.docs.notebooks import NOTEBOOKS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def test_every_example_has_a_check():
    n_examples = {name_of(page): len(examples(page)) for page in filter(examples, PAGES)}
    assert n_examples.keys() == CHECKS.keys() | NOTEBOOKS.keys()
    assert {name: n_examples[name] for name in CHECKS} == {x: len(y) for x, y in CHECKS.items()}


@pytest.mark.parametrize("page", [x for x in PAGES if name_of(x) in CHECKS], ids=name_of)
def test_the_examples_give_the_right_results(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "\n".join(examples(page))
    if "__main__" in script:  # Worker processes import their parent's script.
        (tmp_path / "example.py").write_text(script, encoding="utf-8")
        output = subprocess.check_output([sys.executable, "-Xutf8", "example.py"], encoding="utf-8")
        for check in CHECKS[page.name]:
            check(None, output.splitlines())
        return
    printed = []

    def record(*objects, **options):
        printed.extend(objects)
        print(*objects, **options)

    variables = types.ModuleType("example")
    variables.print, variables.prose = record, page.read_text(encoding="utf-8")
    for code, check in zip(examples(page), CHECKS[page.name], strict=True):
        printed.clear()
        exec(compile(code, page.name, "exec"), vars(variables))
        plt.close("all")
        check(variables, printed)


def says(prose, words, *values, within=None, share=None):
    """Require that the prose has these words, with about these values for each # in them."""
    pattern = re.escape(words).replace(r"\#", r"(\d[\d,]*(?:\.\d+)?)")
    quoted = re.search(pattern, " ".join(prose.split())).groups()
    assert [float(x.replace(",", "")) for x in quoted] == pytest.approx(values, share, within)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_notebooks_agree_with_their_prose(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(plt, "show", lambda: plt.gcf().canvas.draw())
    page, variables = ROOT / "docs" / name, types.ModuleType("notebook")
    check, shown = NOTEBOOKS[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for code in examples(page):
            exec(compile(code, name, "exec"), vars(variables))
            plt.close("all")
    kinds = {each.category for each in caught if issubclass(each.category, UserWarning)}
    assert kinds - {fm.ConvergenceWarning} == shown
    check(variables, partial(says, page.read_text(encoding="utf-8")))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_source_files_that_a_page_names_exist(page):
    names = re.findall(r"`([\w/]+(?:\.py|/))`", page.read_text(encoding="utf-8"))
    folders = ROOT, ROOT / "fastmeta", ROOT / "fastmeta" / "_inference"
    assert [name for name in names if not any((top / name).exists() for top in folders)] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([\w./-]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_benchmarks_that_a_page_quotes_have_results(page):
    commands = re.findall(r"python -m (bench\.[\w.]*\w)( \w+)?", page.read_text(encoding="utf-8"))
    results = [path.stem.split("-") for path in (ROOT / "bench" / "results").glob("*.txt")]
    recorded = {" ".join(words[:n]) for words in results for n in (1, 2)}
    for module, part in commands:
        assert importlib.util.find_spec(module), module
        assert module.rpartition(".")[2] + part in recorded


@pytest.mark.parametrize("page", tables.PAGES)
def test_the_figures_are_those_of_the_results(page):
    assert (ROOT / page).read_text(encoding="utf-8") == tables.PAGES[page](), "Run `make tables`."


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(fm.__all__) <= set(re.findall(r"^\.\. auto\w+:: (?:[\w.]+\.)?(\w+)", text, re.M))


@pytest.mark.parametrize(
    "kind", [x for name, x in vars(errors).items() if name.endswith("Warning")]
)
def test_a_warning_points_to_its_remedy(kind):
    with pytest.warns(kind) as caught:
        errors.warn("Something is amiss.", kind)
    path, anchor = re.search(r"See (\S+)#(\w+)", str(caught[0].message)).groups()
    assert f"\n## {anchor}\n" in (ROOT / path).read_text(encoding="utf-8").lower()


def test_the_demo_prints_its_estimates():
    output = subprocess.check_output([sys.executable, "-Xutf8", "-m", "fastmeta"], encoding="utf-8")
    assert re.search(
        r"beta +1\.7.*gamma +0\.5.*d +0\.1.*R₀ = β/γ = 3\.\d+, with a 90% interval",
        output,
        re.DOTALL,
    )
    assert "; converged after" in output


def test_importing_loads_nothing_heavy():
    heavy = {"sklearn", "scipy.stats", "matplotlib", "pandas"}
    script = f"import sys, fastmeta; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
