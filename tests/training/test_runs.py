"""What a whole run does and leaves, with the toy task."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
import yaml
from processes import checkpoints, fail, records, summary, train, weights
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy import Toy, write_job

from isopleth.config.run import TrainJob
from isopleth.training.checkpoints import read
from isopleth.training.sampling import validation_seeds

pytestmark = pytest.mark.slow

EVERY_SCORE = ["latest", "loss", "rmse", "psnr", "ssim"]
# The rate rises throughout, to far more than the model can bear, so the best weights are not the last.
OVERSHOOT = {"steps": 30, "warmup_steps": 30, "learning_rate": 3.0, "optimizer": "sgd", "validate_every": 1}


def recorder(path):
    return [
        sys.executable,
        "-S",
        "-c",
        "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())",
        str(path),
    ]


def events(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("whole")
    notify = recorder(root / "events; $(x)")
    job = write_job(root / "run", steps=60, log_every=20, validate_every=30, export="latest", notify=notify)
    return train(job, plot=True).folder


def test_it_learns_and_leaves_its_records(run):
    steps, found = records(run, "step"), summary(run)
    assert [record["step"] for record in steps] == [1, 20, 40, 60]
    assert steps[-1]["loss"] < 0.6 * steps[0]["loss"]
    for record in steps:
        parts = record["parts"]
        assert record["loss"] == pytest.approx(parts["mean"] + 0.3 * parts["square"] + 0.1 * parts["spread"])
        assert (
            record["gradient_norm"] > 0 and record["samples_per_second"] > 0 and 0 <= record["data_wait"] < 1
        )
    assert steps[0]["rate"] == 1e-8
    assert (found["iterations"], found["world_size"], found["resumed_from"]) == (60, 1, [])
    assert found["final_loss"] == pytest.approx(steps[-1]["loss"], rel=0.3)
    assert [group["parameters"] for group in found["optimizer_groups"]] == [180, 458]
    assert yaml.safe_load((run / "config.yaml").read_text())["model"]["train"]["optimizer"] == "adamw"
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert len(checkpoints(run)) == 2


def test_tensorboard_reads_the_same_curves(run):
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    for tag, event, key in [("train/loss", "step", "loss"), ("validation/ssim", "validation", "ssim")]:
        logged = {record["step"]: record[key] for record in records(run, event)}
        assert {point.step: point.value for point in board.Scalars(tag)} == pytest.approx(logged)


def test_validation_scores_match_numpy_and_scikit_image(tmp_path):
    job = write_job(tmp_path / "run", options={"unmasked": True}, precision="fp64", ema=0.7, export="latest")
    folder = train(job).folder
    task = Toy(TrainJob.model_validate_json(job.read_text()).run)
    task.model.double().eval().load_state_dict(weights(folder))
    batch = task.batch("validation", np.arange(7), validation_seeds(3, 7))
    ours, truth = task.outputs(batch)["mean"].detach().numpy(), batch.targets["mean"].numpy()
    fields = zip(truth.reshape(-1, 8, 9) + 6, ours.reshape(-1, 8, 9) + 6, strict=True)
    scores = records(folder, "validation")[-1]
    assert scores["parts"]["mean"] == pytest.approx(np.abs(ours - truth).mean())
    assert scores["rmse"] == pytest.approx(np.sqrt(np.square(ours - truth).mean()))
    assert scores["ssim"] == pytest.approx(
        np.mean([structural_similarity(*pair, data_range=12) for pair in fields])
    )
    by_channel = [peak_signal_noise_ratio(truth[:, k], ours[:, k], data_range=12) for k in range(3)]
    assert scores["psnr"] == pytest.approx(np.mean(by_channel))


def test_the_best_by_each_score_is_kept_and_exported(tmp_path):
    folder = train(write_job(tmp_path / "run", export="rmse", evaluate=EVERY_SCORE, **OVERSHOOT)).folder
    scores, exported = records(folder, "validation"), summary(folder)["exported"]
    for name, pick in [("loss", np.argmin), ("rmse", np.argmin), ("psnr", np.argmax), ("ssim", np.argmax)]:
        assert exported[name]["step"] == pick([record[name] for record in scores])
    step = exported["model"]["step"]
    assert 0 < step == exported["rmse"]["step"] < exported["latest"]["step"] == 30
    shorter = train(write_job(tmp_path / "shorter", export="latest", **OVERSHOOT | {"steps": step})).folder
    torch.testing.assert_close(weights(folder), weights(shorter), atol=0, rtol=0)


def test_more_steps_extend_a_finished_run_and_fewer_do_not(tmp_path):
    steady = {"schedule": "constant", "warmup_steps": 2, "export": "latest"}
    whole = train(write_job(tmp_path / "whole", steps=20, **steady)).folder
    folder = train(write_job(tmp_path / "run", steps=9, **steady)).folder
    train(write_job(folder, steps=20, **steady))
    assert (summary(folder)["iterations"], summary(folder)["resumed_from"]) == (20, [9])
    torch.testing.assert_close(weights(folder), weights(whole), atol=0, rtol=0)
    assert "only 5 steps long" in train(write_job(folder, steps=5, **steady)).output
    assert (summary(folder)["iterations"], summary(folder)["resumed_from"]) == (5, [])


def test_a_warm_start_loads_what_fits_and_reports_it(tmp_path, run):
    source = str(run / "model.safetensors")
    same = train(write_job(tmp_path / "same", warm_start=source, steps=1)).folder
    assert records(same, "validation")[0]["rmse"] == records(run, "validation")[-1]["rmse"]
    wider = train(write_job(tmp_path / "wider", options={"width": 7}, warm_start=source, steps=1))
    report = summary(wider.folder)["warm_start"]
    assert (
        sorted(report["loaded"]) == ["last.bias", "log_spread", "unused"]
        and "first.weight" in report["other_shape"]
    )
    assert "3 tensors loaded, 6 of another shape" in wider.output


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_narrow_precisions_learn_and_resume_exactly(tmp_path, run, precision):
    settings = {"steps": 60, "export": "latest", "precision": precision, "deterministic": True}
    whole = train(write_job(tmp_path / "whole", **settings)).folder
    rmse, reference = (records(folder, "validation")[-1]["rmse"] for folder in (whole, run))
    assert rmse != reference and rmse == pytest.approx(reference, rel=0.1)
    fail(write_job(tmp_path / "run", options={"fault": "SIGTERM", "at": 20}, **settings))
    folder = train(write_job(tmp_path / "run", **settings)).folder
    torch.testing.assert_close(weights(folder), weights(whole), atol=0, rtol=0)


def test_fp16_skips_a_step_that_overflows_and_lowers_its_scale(tmp_path):
    folder = train(write_job(tmp_path / "run", precision="fp16", options={"fault": "steep", "at": 3})).folder
    before, overflowed, after = records(folder, "step")[1:4]
    assert overflowed["gradient_norm"] is None and after["gradient_norm"] > 0
    assert overflowed["loss_scale"] == before["loss_scale"] / 2


def test_the_users_command_hears_of_every_event(tmp_path, run):
    heard = events(run.parent / "events; $(x)")
    assert [event["event"] for event in heard] == ["start", "best", "best", "best", "finish"]
    assert heard[-1]["summary"]["iterations"] == 60 and heard[1]["model"] == "toy"
    fail(write_job(tmp_path / "run", options={"fault": "nan", "at": 1}, notify=recorder(tmp_path / "events")))
    last = events(tmp_path / "events")[-1]
    assert last["event"] == "failure" and "NaN at step 1" in last["message"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("false", "exited with 1"),
        ("no-such-command", "could not be started"),
        ("sleep 1000", "stopped after 0.5 s"),
    ],
)
def test_training_goes_on_if_that_command_fails_or_hangs(tmp_path, command, words):
    folder = train(write_job(tmp_path / "run", steps=2, notify=command, notify_timeout=0.5)).folder
    assert summary(folder)["iterations"] == 2 and words in (folder / "train.log").read_text()


def test_warnings_are_kept(tmp_path):
    folder = train(write_job(tmp_path / "run", steps=2, options={"fault": "warn", "at": 1})).folder
    assert "UserWarning: the network is uneasy" in (folder / "train.log").read_text()


def test_a_checkpoint_of_a_newer_format_is_refused_and_kept(tmp_path, run):
    folder = shutil.copytree(run, tmp_path / "run")
    latest = checkpoints(folder)[-1]
    assert read(latest)[0]["format"] == 3
    latest.write_bytes(latest.read_bytes().replace(b'\\"format\\": 3', b'\\"format\\": 9'))
    assert f"{latest} has format 9" in fail(write_job(folder, steps=70))
    assert latest.exists()


def test_a_batch_that_the_ranks_cannot_share_is_refused_once(tmp_path):
    output = fail(write_job(tmp_path / "run", batch_size=1), 2)
    assert output.count("2 ranks cannot share train.batch_size 1") == 1 and "Traceback" not in output
