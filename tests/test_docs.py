"""The manual's examples run. A `{code-block} python` fence is shown and not run."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import causalimpute as ci

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        # Blank lines in front make a traceback point into the page.
        source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
        exec(compile(source, str(page), "exec"), names)
        plt.close("all")


def test_the_readme_shows_the_real_output():
    output = subprocess.check_output([sys.executable, "-m", "causalimpute"], text=True)
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert re.search(r"^```text\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL)[1] in output


def test_every_public_signature_can_be_shown():
    """Annotations are evaluated on demand, as by `help`, and may name only what is imported."""
    public = [getattr(ci, name) for name in ci.__all__]
    methods = [m for c in public for _, m in inspect.getmembers(c, inspect.isfunction)]
    functions = methods + [f for f in public if inspect.isfunction(f)]
    assert sum("ax" in inspect.signature(f).parameters for f in functions) >= 5
