"""A suite as cluster jobs, through submitit: one for each run, requeued after pre-emption or a time limit."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cvgl.experiments.run import Run
from cvgl.experiments.steps import Step, run_steps
from cvgl.utils import processes
from cvgl.utils.console import say
from cvgl.utils.errors import UsageError, require, unknown
from cvgl.utils.options import Role

LAUNCHERS = ("slurm", "local")
DEFAULT_MINUTES = 12 * 60
MOST_TIMEOUTS = 50
TEST_CONDITIONS = {"protocol", "split", "perturb", "rerank"}

Outcome = tuple[list[list[Run]], list[str]]


@dataclass
class Work:
    steps: list[Step]
    run: Callable[[Step], list[Run]]
    folder: Path  # the user's, against which the steps' paths are written

    def __call__(self) -> Outcome:
        import submitit

        os.chdir(self.folder)
        if submitit.JobEnvironment().num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
        processes.launch()
        return run_steps(self.steps, self.run)

    def checkpoint(self) -> Any:
        """What submitit requeues: the same work, since a run resumes by itself."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def submit(
    steps: Sequence[Step],
    run: Callable[[Step], list[Run]],
    out: Path,
    launcher: str,
    resources: dict[str, Any],
    devices: int,
    nodes: int,
) -> Outcome:
    """Submit the jobs and wait for them. `resources` are sbatch's long options."""
    if launcher not in LAUNCHERS:
        raise unknown("launcher", launcher, LAUNCHERS)
    submitit = require("submitit", "--launcher", extra="slurm")
    try:
        executor = submitit.AutoExecutor(out / ".jobs", launcher, slurm_max_num_timeout=MOST_TIMEOUTS)
        executor.update_parameters(**_parameters(launcher, dict(resources), devices, nodes))
        with executor.batch():
            jobs = [executor.submit(Work(some, run, Path.cwd())) for some in _by_run(steps)]
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot submit to {launcher}: {error}") from None
    say(f"Submitted {len(jobs)} jobs, with logs in {out / '.jobs'}. They go on if this command is stopped.")
    finished, failures = [], []
    for job, some in zip(jobs, _by_run(steps), strict=True):
        try:
            runs, failed = job.results()[0]
        except RuntimeError as error:
            last_line = str(error).strip().rpartition("\n")[2]
            runs, failed = (
                [],
                [f"{step}: job {job.job_id} failed ({last_line}); see {job.paths.stderr}" for step in some],
            )
        finished += runs
        failures += failed
    return finished, failures


def _parameters(launcher: str, resources: dict[str, Any], devices: int, nodes: int) -> dict[str, Any]:
    shared = {"name": "cvgl", "nodes": nodes, "tasks_per_node": devices}
    shared["timeout_min"] = resources.pop("time", DEFAULT_MINUTES)
    if not isinstance(shared["timeout_min"], int):
        raise UsageError(f"--slurm time takes whole minutes; got {shared['timeout_min']}.")
    if launcher == "local":
        return shared
    named_gpus = any(name.startswith(("gpus", "gres")) for name in resources)
    on_cpus = os.environ.get("CVGL_DEVICE") == "cpu"
    sbatch = {"requeue": True, "cpus_per_task": 8} | ({} if named_gpus or on_cpus else {"gpus_per_node": devices})
    return shared | {"slurm_additional_parameters": sbatch | resources}


def _by_run(steps: Sequence[Step]) -> list[list[Step]]:
    """Steps that only test one model in different ways stay together."""
    groups: dict[str, list[Step]] = {}
    for step in steps:
        job = step.jobs[-1] if step.last_trains else step.jobs[-2]
        roles = job.option_roles()
        options = {key: value for key, value in job.options.items() if roles[key] in (Role.NETWORK, Role.TRAINING)}
        model = [job.model_dump(exclude={"options", *TEST_CONDITIONS}), sorted(options.items())]
        groups.setdefault(repr(model), []).append(step)
    return list(groups.values())
