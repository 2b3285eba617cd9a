"""The table of rules, and what the Snakefile and the config make of it."""

import importlib
import re
from pathlib import Path
from pkgutil import resolve_name

from isopleth.config.load import load_config
from isopleth.model.tasks import TASKS
from isopleth.workflow.graph import study_stages
from isopleth.workflow.plan import Plan
from isopleth.workflow.stages import RULES

ROOT = Path(__file__).parents[2]
TINY = load_config(ROOT / "tests/tiny.yaml")


def test_each_rule_of_the_table_has_a_function_and_a_rule_in_the_snakefile():
    text = "".join(file.read_text() for file in ROOT.glob("workflow/rules/*.smk"))
    assert set(re.findall(r"^rule (\w+):", text, re.MULTILINE)) == {*RULES, "share"}
    for rule in RULES.values():
        assert callable(resolve_name(rule.function))
        for module in rule.imports:
            importlib.import_module(module)


def test_every_part_that_the_table_of_tasks_names_counts_as_some_stages_code(tmp_path):
    at_stations = {"task": "downscale", "input": "state", "target": "stations", "method": "quantiles"}
    models = {"downscaler": {"blend": True}, "at_stations": at_stations}
    config = TINY.changed({"results_dir": tmp_path, "models": models})
    named = set(re.findall(r"(isopleth[\w.]+):", repr(TASKS)))
    hashed = set().union(*Plan(config).code.values())
    assert sorted(named - hashed) == []


def test_only_stages_that_run_a_network_may_take_a_gpu():
    stages = study_stages(TINY).values()
    devices = {s.rule: s.arguments["run"].model.compute.device for s in stages if "run" in s.arguments}
    assert {rule for rule, device in devices.items() if device == "cpu"} == {"fit", "baselines", "score"}
    assert devices["train"] == devices["predict"] == devices["experiment"] == "auto"


def test_another_test_period_reaches_the_baselines_but_no_training():
    before = study_stages(TINY)
    after = study_stages(TINY.changed({"splits": {"test": {"end": "2020-01-24"}}}))
    changed = {
        stage.rule for name, stage in after.items() if stage.settings_hash != before[name].settings_hash
    }
    assert changed == {"check", "baselines", "predict", "score", "experiment", "evaluate", "report"}


def test_a_file_of_areas_is_read_by_scoring_and_by_nothing_that_trains():
    stages = study_stages(TINY.changed({"evaluation": {"areas": "basins.shp"}})).values()
    readers = {stage.rule for stage in stages if "evaluation.areas" in stage.inputs}
    assert readers == {"check", "score", "evaluate", "report"}
