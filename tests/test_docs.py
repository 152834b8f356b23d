"""Runs the manual. Set UPDATE_FIGURES=1 to keep the figures that it draws."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stochflow.cli.study import Study
from stochflow.experiment.sweeps.sweep import labelled_axes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, header):
    return re.findall(rf"^```{header}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_the_pages_code_runs_and_draws_its_figures(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in blocks(page, r'toml title="([\w.]*)"'):
        (tmp_path / name).write_text(text, encoding="utf-8")
    (script := tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")
    for link in re.findall(r"!\[.*?\]\((.*?)\)", page.read_text(encoding="utf-8")):
        drawn = tmp_path / Path(link).name
        if os.environ.get("UPDATE_FIGURES"):
            shutil.copy(drawn, page.parent / link)
        assert drawn.exists() and (page.parent / link).exists()


def test_the_experiment_file_of_the_manual_builds(tmp_path):
    (path := tmp_path / "file.toml").write_text(blocks(ROOT / "docs/command.md", "toml")[0])
    study = Study(str(path), [])
    ((key, values),) = labelled_axes(study.axes).items()
    assert study.build(**{key: values["wide"]}).dynamics.functional.terms[0].kernel.lengthscale == 3


def test_the_plugin_tutorial_installs_and_works(tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    for name, text in blocks(ROOT / "docs/tutorials/plugin.md", r'\w+ title="(.*?)"'):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text, encoding="utf-8")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=project,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        ".",
    )
    shutil.rmtree(project / "my_flows")
    assert len(re.findall(r" mine ", python("-m", "stochflow", "plugins"))) == 4
    assert "finished" in python("-m", "stochflow", "run", "wells.toml")
    python("try.py")
