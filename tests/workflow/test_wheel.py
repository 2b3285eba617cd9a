"""The wheel, installed outside the checkout. Its environment borrows the other packages from this one."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from isopleth.config.load import read_yaml

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=environment | {"PATH": os.defpath}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
def test_the_wheel_runs_a_study(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python, isopleth = tmp_path / "env/bin/python", tmp_path / "env/bin/isopleth"
    run(*pip, "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"), cwd=tmp_path)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    section = (ROOT / "docs/slurm.md").read_text().split("\n## ")[1]
    walk = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    init, _, *commands = (line.removesuffix(" --profile slurm").split()[1:] for line in walk.splitlines())
    run(isopleth, *init, cwd=tmp_path)
    study = tmp_path / "study"
    assert (study / "slurm/config.yaml").read_bytes() == (ROOT / "slurm/config.yaml").read_bytes()

    # The starter, on less data and with few steps. tests/slurm runs the profile.
    starter = read_yaml(study / "config.yaml")
    starter["splits"] = read_yaml(ROOT / "tests/tiny.yaml")["splits"]
    starter["data"]["world"] |= {"shape": [16, 16], "length": 100}
    for model in starter["models"].values():
        model["train"] |= {"steps": 2, "export": "latest", "tensorboard": False}
    (study / "config.yaml").write_text(yaml.safe_dump(starter))
    checked, planned, ran, status, card = (run(isopleth, *command, cwd=study) for command in commands)
    assert "It fits" in checked and "logs/train/analysis.log" in planned and "report.html" in ran
    assert "report/all" in status and "to do" not in status and "best baseline" in card
    assert (study / "results/demo/report.html").is_file()
    page = (ROOT / "docs/reference/workflow.md").read_text()
    (study / "Snakefile").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert "Nothing to be done" in run(python, "-m", "snakemake", "isopleth_all", "--dry-run", cwd=study)
    assert str(packages / "isopleth") in (study / "results/demo/workflow/hashes/plan.json").read_text()
    assert str(ROOT / "src") not in (study / "results/demo/workflow/hashes/plan.json").read_text()
