import importlib.util
import re
import subprocess
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient

from docs import write_api
from tests.doc_examples import CHECKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def test_every_example_has_a_check():
    n_examples = {page.name: len(examples(page)) for page in filter(examples, PAGES)}
    assert n_examples == {name: len(checks) for name, checks in CHECKS.items()}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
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
    variables.print = record
    for code, check in zip(examples(page), CHECKS[page.name], strict=True):
        printed.clear()
        exec(compile(code, page.name, "exec"), vars(variables))
        plt.close("all")
        check(variables, printed)


@pytest.mark.filterwarnings("default")
def test_the_readme_shows_what_its_example_prints(capsys):
    exec(examples(PAGES[0])[0], vars(types.ModuleType("example")))
    shown = re.search(r"^```text\n(.*?)^```", PAGES[0].read_text("utf-8"), re.DOTALL | re.MULTILINE)
    # Candidates that do equally well may be weighed otherwise on another kind of processor.
    texts = [re.sub("(?<=learned from ).*", "", x) for x in (capsys.readouterr().out, shown[1])]
    number = r"\d[\d.,]*(?!%)\b"
    assert len({" ".join(re.sub(number, "#", text).split()) for text in texts}) == 1
    # Another kind of processor rounds differently, and so makes other draws.
    found, wanted = ([float(x) for x in re.findall(r"\d\.\d+", text)] for text in texts)
    assert found[:-1] == pytest.approx(wanted[:-1], abs=0.02)
    assert found[-1] == pytest.approx(wanted[-1], abs=0.25)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    names = re.findall(r"`([\w/]+(?:\.py|/))`", page.read_text(encoding="utf-8"))
    folders = ROOT, ROOT / "fastmeta", ROOT / "fastmeta" / "_inference"
    assert [name for name in names if not any((top / name).exists() for top in folders)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([\w./-]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_benchmarks_that_a_page_quotes_have_results(page):
    commands = re.findall(r"python -m (bench\.[\w.]*\w)( \w+)?", page.read_text(encoding="utf-8"))
    results = [path.stem.split("-") for path in (ROOT / "bench" / "results").glob("*.txt")]
    recorded = {" ".join(words[:n]) for words in results for n in (1, 2)}
    for module, part in commands:
        assert importlib.util.find_spec(module), module
        assert module.rpartition(".")[2] + part in recorded


def test_the_api_page_is_current():
    assert write_api.PAGE.read_text(encoding="utf-8") == write_api.render(), "Run `make docs`."


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name
)
def test_the_notebooks_run(path, tmp_path):
    assert path.stat().st_size < 1e6
    NotebookClient(
        nbformat.read(path, 4), timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()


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
