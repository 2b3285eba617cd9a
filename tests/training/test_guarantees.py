"""What must hold whatever happens to a run. Every test here uses real processes."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from processes import Attempt, checkpoints, fail, records, summary, train, weights
from toy import write_job

from isopleth.training import memory
from isopleth.training.checkpoints import read
from isopleth.training.launch import launch

pytestmark = pytest.mark.slow

# Dropout, averaging and accumulation all have state, or draws, that a resumed run could get wrong.
STATEFUL = {"steps": 40, "ema": 0.9, "accumulate": 2, "export": "latest", "evaluate": ["loss", "ssim"]}
DROPOUT = {"dropout": 0.2}
EXACT = {"precision": "fp64", "ema": 0.8, "export": "latest", "variable_weights": {"t": 2}, "decay_all": True}


def assert_identical(folder, reference):
    for name in ["model", "loss", "ssim"]:
        assert (folder / f"{name}.safetensors").read_bytes() == (
            reference / f"{name}.safetensors"
        ).read_bytes()
    for event in ["step", "validation"]:
        ours, theirs = ([(r["step"], r["loss"]) for r in records(run, event)] for run in (folder, reference))
        assert ours == theirs


def assert_close(folder, reference):
    torch.testing.assert_close(weights(folder), weights(reference), atol=1e-9, rtol=0)


def assert_one_message(output, *words):
    errors = [line for line in output.splitlines() if line.startswith("Error:")]
    assert len(errors) == 1 and "Traceback" not in output, output
    assert all(word in errors[0] for word in words), output


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(write_job(tmp_path_factory.mktemp("unbroken") / "run", options=DROPOUT, **STATEFUL)).folder


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    root = tmp_path_factory.mktemp("exact")
    return train(write_job(root / "run", options={"trace": str(root / "trace")}, **EXACT)).folder


@pytest.mark.parametrize("ranks", [None, 3])
def test_killed_again_and_again_it_ends_bit_identical(tmp_path, unbroken, ranks):
    if ranks:  # with three, the order in which gradients are added shows in the bits
        unbroken = train(write_job(tmp_path / "unbroken", options=DROPOUT, **STATEFUL), ranks).folder
    folder = tmp_path / "run"
    for step in [6, 17, 28]:
        attempt = Attempt(write_job(folder, options=DROPOUT | {"pause": 0.01}, **STATEFUL), ranks)
        attempt.until_step(step)
        for process in attempt.processes:
            process.kill()
        assert all(attempt.wait())
        assert not (folder / "model.safetensors").exists()
    train(write_job(folder, options=DROPOUT, **STATEFUL), ranks)
    assert len(summary(folder)["resumed_from"]) == 3
    assert_identical(folder, unbroken)


def test_killed_in_the_middle_of_a_write(tmp_path, unbroken):
    folder = tmp_path / "run"
    job = write_job(folder, options=DROPOUT | {"fault": "kill in write", "at": 19}, **STATEFUL)
    assert Attempt(job).wait() == [-signal.SIGKILL]
    assert list(folder.glob("checkpoints/*/.*.partial"))
    train(write_job(folder, options=DROPOUT, **STATEFUL))
    assert summary(folder)["resumed_from"] == [8]
    assert not list(folder.rglob(".*.partial"))
    assert_identical(folder, unbroken)


@pytest.mark.parametrize(
    ("signals", "step"), [("SIGTERM", 7), ("SIGTERM SIGTERM", 8), ("SIGUSR1", 7), ("SIGINT", 7)]
)
def test_a_signal_saves_and_the_next_attempt_goes_on(tmp_path, unbroken, signals, step):
    folder, settings = tmp_path / "run", STATEFUL | {"checkpoint_every": 1000}
    output = fail(write_job(folder, options=DROPOUT | {"fault": signals, "at": 2 * step - 2}, **settings))
    assert_one_message(output, f"saved step {step} of 40")
    assert not (folder / "summary.json").exists()
    train(write_job(folder, options=DROPOUT, **settings))
    assert summary(folder)["resumed_from"] == [step]
    assert_identical(folder, unbroken)


@pytest.mark.parametrize(
    ("ranks", "accumulate", "shares"), [(2, 1, []), (None, 4, []), (2, 2, [1, 5]), (3, 1, [1, 2, 3])]
)
def test_ranks_accumulation_and_shares_change_nothing(tmp_path, exact, ranks, accumulate, shares):
    trace = tmp_path / "trace"
    job = write_job(
        tmp_path / "run",
        options={"trace": str(trace)},
        compute={"shares": shares},
        accumulate=accumulate,
        **EXACT,
    )
    folder = train(job, ranks).folder
    assert summary(folder)["world_size"] == (ranks or 1)
    assert set(trace.read_text().splitlines()) == set((exact.parent / "trace").read_text().splitlines())
    assert_close(folder, exact)
    for event, keys in [
        ("validation", ["loss", "rmse", "psnr", "ssim"]),
        ("step", ["loss", "gradient_norm"]),
    ]:
        ours, theirs = ([r[key] for r in records(run, event) for key in keys] for run in (folder, exact))
        assert ours == pytest.approx(theirs, abs=1e-9)


def test_a_batch_is_split_by_the_size_of_its_activations(tmp_path, exact, monkeypatch):
    monkeypatch.setattr(memory, "CPU_BUDGET", 60_000)  # a sample keeps between 20 and 30 kB
    launch(write_job(tmp_path / "run", compute={"loaders": 3}, **EXACT), 1, "toy:prepare")
    assert (summary(exact)["pieces"], summary(tmp_path / "run")["pieces"]) == (1, 3)
    assert_close(tmp_path / "run", exact)


@pytest.mark.parametrize(("ranks", "options"), [(2, {"rank": 1}), (None, {"at": 0, "late": 2})])
def test_a_step_that_runs_out_of_memory_is_split_and_resumes_exactly(tmp_path, exact, ranks, options):
    folder = tmp_path / "run"
    train(write_job(folder, options={"room": 2} | options, **EXACT), ranks)
    assert_close(folder, exact)
    unbroken = weights(folder)
    checkpoints(folder)[-1].unlink()
    train(write_job(folder, **EXACT), ranks)
    torch.testing.assert_close(weights(folder), unbroken, atol=0, rtol=0)


def test_the_advice_after_running_out_of_memory_is_what_would_help(tmp_path):
    assert_one_message(
        fail(write_job(tmp_path / "one", options={"room": 0})), "Even one sample", "train.tile"
    )
    options = {"room": 2, "late": -1}
    assert_one_message(fail(write_job(tmp_path / "two", options=options), 2), "train.accumulate to 2")
    train(write_job(tmp_path / "two", options=options, accumulate=2), 2)


def test_a_signal_to_one_rank_stops_all_and_another_number_goes_on(tmp_path, exact):
    folder = tmp_path / "run"
    output = fail(write_job(folder, options={"fault": "SIGUSR1", "at": 3, "rank": 1}, **EXACT), 2)
    assert_one_message(output, "saved step 4 of 12")
    fail(write_job(folder, options={"fault": "SIGTERM", "at": 3}, **EXACT))
    train(write_job(folder, **EXACT), 3)
    assert summary(folder)["resumed_from"] == [4, 8]
    assert_close(folder, exact)


@pytest.mark.parametrize(
    "damage", [lambda old: old[: len(old) // 2], lambda old: b"", lambda old: old[:-9] + bytes(9)]
)
def test_a_damaged_latest_checkpoint_gives_way_to_the_one_before(tmp_path, unbroken, damage):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    latest = checkpoints(folder)[-1]
    latest.write_bytes(damage(latest.read_bytes()))
    output = train(write_job(folder, options=DROPOUT, **STATEFUL)).output
    assert latest.name in output and "Using the one before" in output
    assert "Using the one before" in (folder / "train.log").read_text()
    assert summary(folder)["resumed_from"] == [36] and latest.with_suffix(".damaged").exists()
    assert_identical(folder, unbroken)


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:-9] + bytes(9), lambda old: old.replace(b'\\"d\\"', b'\\"e\\"')],
    ids=["emptied", "tensors", "identity"],
)
def test_a_run_with_no_whole_checkpoint_stops_and_deletes_nothing(tmp_path, unbroken, damage):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    for path in checkpoints(folder):
        path.write_bytes(damage(path.read_bytes()))
    before = {path: path.read_bytes() for path in folder.glob("checkpoints/*/*")}
    job = write_job(folder, options=DROPOUT, **STATEFUL)
    assert_one_message(fail(job), "Every checkpoint in", "step-000000040", "delete that folder")
    assert {path: path.read_bytes() for path in folder.glob("checkpoints/*/*")} == before


def test_no_line_of_checkpoints_is_deleted(tmp_path):
    for data in "abcde":
        launch(write_job(tmp_path / "run", steps=1, hashes={"data_hash": data}), 1, "toy:prepare")
    assert len(checkpoints(tmp_path / "run")) == 5


@pytest.mark.parametrize(("finite", "export"), [(0, "loss"), (0, "latest"), (2, "latest")])
def test_weights_without_a_finite_validation_score_are_not_exported(tmp_path, finite, export):
    folder, options = tmp_path / "run", {"invalid": finite}
    assert_one_message(fail(write_job(folder, options=options, export=export)), "is not exported", "finite")
    assert_last_checkpoint_whole(folder, 12)
    if finite:
        train(write_job(folder, options=options, export="loss"))
        assert summary(folder)["exported"]["model"]["step"] == 0


def assert_last_checkpoint_whole(folder, step):
    header, tensors = read(checkpoints(folder)[-1])
    assert header["progress"]["step"] == step
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert not (folder / "model.safetensors").exists()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("cannot mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_full_disk(tmp_path, small_disk, exact, ranks):
    folder = tmp_path / "run"
    folder.symlink_to(small_disk)
    output = fail(write_job(folder, options={"fault": "fill", "at": 7}, **EXACT), ranks)
    assert_one_message(output, "No space left on device")
    assert_last_checkpoint_whole(folder, 4)
    (folder / "filler").unlink()
    train(write_job(folder, **EXACT), ranks)
    assert_close(folder, exact)


@pytest.mark.parametrize(
    ("fault", "rank", "words"),
    [
        ("quota", 0, ["File too large"]),
        ("nan", 1, ["NaN at step 7 on rank 1"]),
        ("SIGKILL", 1, ["Rank 1 ", "died"]),
        ("SIGKILL", 0, ["Rank 0 ", "died"]),
    ],
)
def test_a_fault_on_one_rank_stops_both_and_is_named(tmp_path, fault, rank, words):
    folder = tmp_path / "run"
    attempt = Attempt(write_job(folder, options={"fault": fault, "at": 7, "rank": rank}, log_every=100), 2)
    assert all(attempt.wait(60))
    assert_one_message(attempt.output, *words)
    assert_last_checkpoint_whole(folder, 4)


def test_a_rank_that_hangs_is_noticed(tmp_path):
    attempt = Attempt(write_job(tmp_path / "run", options={"fault": "SIGSTOP", "at": 7, "rank": 1}), 2)
    attempt.until_step(6)
    attempt.processes[0].join(60)
    assert attempt.processes[0].exitcode == 1
    assert_one_message(attempt.output, "Rank 1 ", "stopped answering")
    assert_last_checkpoint_whole(attempt.folder, 4)


def test_a_bug_on_one_rank_shows_its_traceback_alone(tmp_path):
    output = fail(write_job(tmp_path / "run", options={"fault": "bug", "at": 3, "rank": 1}), 2)
    assert output.count("Traceback") == 1 and "a bug in the network" in output and "died" not in output


def test_a_second_job_waits_for_the_first(tmp_path, unbroken):
    folder = tmp_path / "run"
    first = Attempt(write_job(folder, options=DROPOUT | {"fault": "SIGSTOP", "at": 13}, **STATEFUL))
    first.until_step(6)
    second = Attempt(write_job(folder, options=DROPOUT, **STATEFUL))
    second.until(lambda: "Another job is training" in second.output)
    assert records(folder, "step")[-1]["step"] == 6
    os.kill(first.processes[0].pid, signal.SIGCONT)
    assert first.wait() == second.wait() == [0]
    assert summary(folder)["resumed_from"] == [40]
    assert_identical(folder, unbroken)


@pytest.mark.parametrize(
    ("hashes", "reason"),
    [
        ({"settings_hash": "new", "settings": {"train": {"clip": 2}}}, "the settings have changed (train)"),
        ({"data_hash": "new"}, "the data has changed"),
        ({"code_hash": "new"}, "train.resume_after_code_change"),
    ],
)
def test_a_changed_run_starts_afresh_and_says_why(tmp_path, hashes, reason):
    folder = tmp_path / "run"
    train(write_job(folder))
    override = "code_hash" not in hashes  # it must cover nothing but code
    output = train(write_job(folder, hashes=hashes, resume_after_code_change=override)).output
    assert reason in output and summary(folder)["resumed_from"] == []
    train(write_job(folder))
    assert summary(folder)["resumed_from"] == [12]


def test_the_override_keeps_a_run_across_a_code_change_and_is_recorded(tmp_path, exact):
    from isopleth.model.saved import read_model

    folder, new = tmp_path / "run", {"code_hash": "new"}
    fail(write_job(folder, options={"fault": "SIGTERM", "at": 8}, **EXACT))
    fail(write_job(folder, options={"fault": "SIGTERM", "at": 1}, hashes=new, **EXACT))  # forgot the override
    train(write_job(folder, hashes=new, resume_after_code_change=True, **EXACT))
    recorded = [{"step": 8, "from": "c", "to": "new"}]
    assert summary(folder)["code_changes"] == recorded
    assert read_model(folder / "model.safetensors")[0]["provenance"]["code_changes"] == recorded
    assert_close(folder, exact)


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_launcher_passes_signals_on_and_leaves_no_rank_behind(tmp_path, exact):
    folder, two = tmp_path / "run with 'quotes'", {"ranks": 2}
    slow = write_job(folder, options={"pause": 0.5}, compute=two, **EXACT)
    stopped = Attempt(slow)
    stopped.until_step(1)
    for _ in range(2):
        stopped.processes[0].terminate()
    assert stopped.wait() == [1]
    assert_one_message(stopped.output, "was asked to stop")
    saved = read(checkpoints(folder)[-1])[0]["progress"]["step"]

    killed = Attempt(slow)
    killed.until_step(saved + 1)
    ranks = children(killed.processes[0].pid)
    assert len(ranks) == 2
    killed.processes[0].kill()
    while any(map(alive, ranks)):
        time.sleep(0.05)
    assert not (folder / "summary.json").exists()

    train(write_job(folder, compute=two, **EXACT))
    assert summary(folder)["world_size"] == 2
    assert_close(folder, exact)
