import shutil

import pytest
from verify.toy_study import Study

from isopleth.errors import IsoplethError
from isopleth.verify.compare import compare


def finished(root, error=0.4, config=None, name="main", **options):
    study = Study(root, **options)
    study.add({"model": study.noisy(error)}, name, task="assimilate").evaluate(config)
    return root


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("results") / "a", config={"train": {"steps": 10, "loss": "l1"}})


def test_it_prints_settings_that_differ_and_paired_changes(first, tmp_path, capsys):
    second = finished(tmp_path, 0.2, {"train": {"steps": 20, "loss": "l1"}}, name="renamed")
    capsys.readouterr()
    compare([first, second / "metrics.json"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["train.steps", "10", "20"] in rows and not any("train.loss" in row for row in rows)
    [msl] = [row for row in rows if "msl" in row]
    assert msl[-5:] == ["-50.0%", "-50.0%", "to", "-50.0%", "better"]


@pytest.mark.parametrize(
    ("options", "cause"), [({"seed": 1}, "another true t500"), ({"test_end": "2020-04-10"}, "100 times")]
)
def test_different_test_data_is_refused(first, tmp_path, capsys, options, cause):
    finished(tmp_path, **options)
    capsys.readouterr()
    with pytest.raises(IsoplethError, match=f"different test data: main has {cause}"):
        compare([first, first, tmp_path])
    assert not capsys.readouterr().out


def test_other_training_data_is_no_obstacle(first, tmp_path, capsys):
    compare([first, finished(tmp_path, edit=lambda fields: fields[:10].fill(1))])
    assert "all 4" in capsys.readouterr().out


def test_a_half_copied_run_is_refused(first, tmp_path):
    copy = shutil.copytree(first, tmp_path / "copy")
    (copy / "sums/main.0h.npz").write_bytes((first / "sums/main.0h.npz").read_bytes()[:999])
    with pytest.raises(IsoplethError, match="sums is damaged"):
        compare([first, copy])


def test_the_results_folder_is_told_from_a_run(first):
    with pytest.raises(IsoplethError, match=r"has no metrics\.json\. Did you mean .*/a\?"):
        compare([first, first.parent])
    with pytest.raises(IsoplethError, match="at least two"):
        compare([first])
