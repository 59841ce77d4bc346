"""What the manual says can be run, runs."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from samediff import namespaces

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    assert {"sd", "ctx"} & set(runpy.run_path("example.py"))


def test_the_catalogue_page_lists_every_method(sd):
    rows = re.findall(r"^\| `sd\.?(\w*)` \| (.*) \|$", (ROOT / "docs/ops.md").read_text(), re.MULTILINE)
    assert len(rows) == 6
    for attribute, listed in rows:
        namespace = type(getattr(sd, attribute)) if attribute else namespaces.BaseOps
        assert re.findall(r"`(\w+)`", listed) == [name for name in vars(namespace) if name[0] != "_"]


def test_the_quickstart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(ROOT / "tutorials/quickstart.py"))
    predicted = result["loaded"]["digit"].eval({"image": result["test_images"]})
    assert (predicted == result["test_labels"]).mean() == result["accuracy"] >= 0.97


def test_a_checkout_without_symlinks_imports_and_leaves_jax_alone(tmp_path):
    for folder in ("samediff", "ops", "autograd"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("ops", "autograd"))
    for link in ("ops", "autograd"):
        (tmp_path / "samediff" / link).write_text(f"../{link}")
    script = (
        "import jax; before = dict(jax.config.values); import samediff.autograd\n"
        "assert before.items() <= jax.config.values.items(); print(samediff.autograd.__file__)"
    )
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert Path(found.strip()).parent == tmp_path / "autograd"
