"""What the manual says can be run, runs."""

import csv
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from samediff.namespaces import BaseOps
from samediff.namespaces.binding import Namespace

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/reference"
JAVA_METHODS = ROOT.parent / "shared/reference/ops.tsv"
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    assert {"sd", "ctx"} & set(runpy.run_path("example.py"))


def test_the_reference_is_up_to_date():
    pages = runpy.run_path(str(REFERENCE / "generate.py"))["pages"]()
    written = {page.name: page.read_text(encoding="utf-8") for page in REFERENCE.glob("*.md")}
    stale = sorted(name for name in pages | written if pages.get(name) != written.get(name))
    assert not stale, "Run python docs/reference/generate.py"


def test_the_reference_has_every_method(sd):
    guide = (ROOT / "docs/ops.md").read_text()
    classes = {name: type(value) for name, value in vars(sd).items() if isinstance(value, Namespace)}
    for name, namespace in (classes | {"sd": BaseOps}).items():
        indexed = re.findall(r"\[`(\w+)`\]\(#", (REFERENCE / f"{name}.md").read_text())
        assert sorted(indexed) == [each for each in dir(namespace) if not each.startswith("_")]
        assert f"(reference/{name}.md)" in guide


@pytest.mark.skipif(
    not JAVA_METHODS.exists(), reason="Java's methods are listed in ../shared/reference/ops.tsv"
)
def test_every_java_method_is_here_or_named_as_left_out(sd):
    with JAVA_METHODS.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    missing = {}
    for row in rows:
        namespace = sd if row["namespace"] == "base" else getattr(sd, row["namespace"])
        if not callable(getattr(namespace, row["python_name"], None)):
            missing[row["namespace"], row["python_name"]] = row["java_name"]
    assert set(missing) == {("base", "create_view"), ("base", "switch_op"), ("base", "merge")}
    left_out = (ROOT / "docs/java.md").read_text().split("## Left out")[1].split("\n## ")[0]
    assert all(f"`{name}`" in left_out for name in missing.values())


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
