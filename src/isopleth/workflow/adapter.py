"""All that touches the internals of Snakemake and of its Slurm executor.

pyproject.toml bounds both to the releases with which this has been tested.
"""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.io import ancient, checkpoint_target, flag, is_flagged

from isopleth.workflow.sbatch import Requests, final_state, sacct_answers

_KEPT = "isopleth_kept"


class Snakemake:
    """The Snakemake process that is reading our Snakefile."""

    def __init__(self, workflow: Any, checkpoints: Any) -> None:
        self._workflow = workflow
        self._checkpoints = checkpoints
        _spare_kept_outputs()

    @property
    def is_main_process(self) -> bool:
        """False in the copy of Snakemake that each Slurm job starts."""
        return self._workflow.is_main_process

    @property
    def is_module(self) -> bool:
        """Whether a Snakefile of the user's own has taken ours as a module."""
        return not self._workflow.modifier.is_main_snakefile()

    @property
    def rule_count(self) -> int:
        return len(self._workflow.rules)

    def take_config(self) -> tuple[list[Path], dict[str, Any]]:
        """The command line's config files and overrides.

        Snakemake forgets them, or it would copy the config into its log, its report and each Slurm job's command.
        """
        settings = self._workflow.config_settings
        files = [Path(file) for file in settings.configfiles or ()]
        overrides = dict(settings.config)
        settings.configfiles = ()
        settings.config_args = []
        self._workflow.configfiles.clear()
        return files, overrides

    # What follows is known only once Snakemake asks for a rule's inputs.

    @property
    def considers_jobs(self) -> bool:
        """True for a run and a dry run, but not for `--dag`, `--summary` or `--report`."""
        return self._workflow.executor_plugin is not None

    @property
    def runs_jobs(self) -> bool:
        return self.considers_jobs and not (self._workflow.dryrun or self._workflow.touch)

    @property
    def runs_locally(self) -> bool:
        return self._workflow.local_exec

    @property
    def targets(self) -> list[str]:
        return list(self._workflow.dag_settings.targets)

    def has_rule_for(self, path: str) -> bool:
        return any(rule.is_producer(path) for rule in self._workflow.rules)

    def force(self, outputs: Iterable[str]) -> None:
        """Run the jobs that make these files, whatever Snakemake's own triggers say."""
        self._workflow.dag.forcefiles.update(outputs)

    def await_checkpoint(self, rule: str, **wildcards: str) -> None:
        """Until that job has run, this raises, and Snakemake calls the input function again afterwards."""
        getattr(self._checkpoints, rule).get(**wildcards)

    def mend_executor(self, root: Path, expected: Callable[[str], Mapping[str, int]]) -> None:
        if self._workflow.executor_plugin.name == "slurm":
            mend_slurm_executor(self._workflow.executor_settings, Requests(root, expected))


def inputs_of_fresh_job(config_file: str, needed: Sequence[str], awaited: Sequence[str]) -> list[str]:
    """Inputs under which a job runs only if one that makes a `needed` file does.

    Snakemake judges no job with a checkpoint's target among its inputs by dates, or by its own records.
    """
    return [checkpoint_target(config_file), *needed, *map(ancient, awaited)]


def kept(output: Any) -> Any:
    """An output that its job replaces whole, so that Snakemake deletes it neither beforehand nor after a failure.

    Snakemake's own `update` would copy the output before each job, and copy it back over a model in use.
    """
    return flag(output, _KEPT)


@cache
def _spare_kept_outputs() -> None:
    from snakemake.dag import DAG
    from snakemake.jobs import Job

    remove_all = Job.remove_existing_output
    clean_up_all = Job.cleanup
    all_incomplete = DAG.incomplete_files

    def kept_by(job: Any) -> list[Any]:
        return [file for file in job.output if is_flagged(file, _KEPT)]

    async def remove_existing_output(job: Any) -> None:
        if not kept_by(job):
            await remove_all(job)
            return
        for file in (*job.output, *job.log):
            if not is_flagged(file, _KEPT):
                with suppress(FileNotFoundError):
                    await file.remove(remove_non_empty_dir=False)

    async def cleanup(job: Any, skip_outputs: Iterable[Any]) -> None:
        await clean_up_all(job, [*skip_outputs, *kept_by(job)])

    async def incomplete_files(dag: Any) -> list[Any]:
        return [file for file in await all_incomplete(dag) if not is_flagged(file, _KEPT)]

    Job.remove_existing_output = remove_existing_output
    Job.cleanup = cleanup
    DAG.incomplete_files = incomplete_files


def mend_slurm_executor(settings: Any, requests: Requests) -> None:
    """Ask sacct only where it answers, end the wait for jobs that have ended, and ask for what a stage needs.

    A rule's own resources cannot say that: Snakemake settles them before the stores exist.
    """
    import snakemake_executor_plugin_slurm as plugin

    if settings.status_command == "sacct" and not sacct_answers():
        settings.status_command = "squeue"
    plain_query = plugin.query_job_status
    plain_command = plugin.get_submit_command

    async def query_job_status(*arguments: Any) -> Any:
        states, seconds = await plain_query(*arguments)
        if states:
            states = {job: final_state(job, state) for job, state in states.items()}
        return states, seconds

    def get_submit_command(job: Any, *arguments: Any, **options: Any) -> str:
        first_output = Path(next(iter(job.output), ""))
        return requests.sized(plain_command(job, *arguments, **options), first_output)

    plugin.query_job_status = query_job_status
    plugin.get_submit_command = get_submit_command


class Console(logging.Filter):
    """Holds back what Snakemake would print, and reports its jobs. Its log file is written as ever.

    `on_start` takes a job's rule and the path of its log, and gives the name by which `on_end` is told of it, with
    whether it succeeded.
    """

    def __init__(self, on_start: Callable[[str, str], str], on_end: Callable[[str, bool], None]) -> None:
        self._on_start = on_start
        self._on_end = on_end
        self._names: dict[int, str] = {}  # by Snakemake's number of the job
        self.held: list[logging.LogRecord] = []
        handlers = logging.getLogger("snakemake.logging").handlers
        self._handlers = [handler for handler in handlers if handler.name == "DefaultStreamHandler"]
        for handler in self._handlers:
            handler.filters.insert(0, self)

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        event = str(fields.get("event", ""))
        number = fields.get("jobid", fields.get("job_id", -1))
        if event == "job_info" and fields["log"]:
            self._names[number] = self._on_start(fields["rule_name"], os.fspath(fields["log"][0]))
        elif event in ("job_finished", "job_error") and number in self._names:
            self._on_end(self._names[number], event == "job_finished")
        self.held.append(record)
        return False

    def release(self, records: Iterable[logging.LogRecord]) -> None:
        """Print these of the held records, and let Snakemake speak for itself from now on."""
        for handler in self._handlers:
            handler.removeFilter(self)
            for record in records:
                handler.handle(record)
        self._handlers = []
        self.held = []
