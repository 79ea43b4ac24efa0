"""The manual's code blocks and the docstrings' examples run, and the manual matches the code."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import fsdr

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CHANGELOG.md"), *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+\.\d+")
EXTRAS = {"dask", "distributed", "matplotlib", "pandas", "polars", "pyarrow", "sklearn"}
EXTRAS |= {"statsmodels", "threadpoolctl", "tqdm"}


@pytest.fixture
def extras(tmp_path, monkeypatch):
    """The optional packages, figures off screen, and a scratch working directory."""
    for name in EXTRAS:
        pytest.importorskip(name)
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def assert_prints(printed, shown):
    """The same words, and the same numbers to within what backends and versions change."""
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split(), printed
    numbers = [list(map(float, NUMBER.findall(text))) for text in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=0.02, abs=0.005), printed


@every_page
def test_code_blocks_run_and_print_what_the_page_shows(page, extras, capsys):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the page's line
        exec(compile(padding + block[1], page, "exec"), namespace)
        printed = capsys.readouterr().out
        if block[2] is not None:
            assert_prints(printed, block[2])


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_to_files_and_headings(page):
    prose, broken = re.sub(r"`.*?`", "", prose_of(page), flags=re.DOTALL), []
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_docstring_examples(extras):
    names = ["fsdr"] + [module.name for module in pkgutil.walk_packages(fsdr.__path__, "fsdr.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 50


def public_callables():
    for module, prefix in ((fsdr, ""), (fsdr.plot, "plot."), (fsdr.datasets, "datasets.")):
        for name in getattr(module, "__all__", vars(module)):
            if not name.startswith("_") and callable(getattr(module, name)):
                yield prefix + name, getattr(module, name)


def test_the_reference_gives_every_public_signature():
    reference = " ".join((ROOT / "docs" / "api.md").read_text(encoding="utf-8").split())
    missing = []
    for name, function in public_callables():
        parameters = inspect.signature(function).parameters.values()
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        signature = f"{name}{bare}".replace("'", '"')
        if signature not in reference:
            missing.append(signature)
    assert missing == []
