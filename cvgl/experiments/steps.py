"""A suite's steps, run so that it resumes, and outlives the failure of any one."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from cvgl.experiments.jobs import Job, resolve
from cvgl.experiments.run import Run, run_plan
from cvgl.models.card import MODEL_FILE
from cvgl.utils.console import say
from cvgl.utils.distributed import world_size
from cvgl.utils.errors import UsageError, listing
from cvgl.utils.memory import explaining_memory, release_memory
from cvgl.utils.options import Options


class Step(Options):
    """A chain of jobs, each of which starts from the model of the one before. The last gives the results."""

    jobs: list[Job]
    last_trains: bool = True  # otherwise it only evaluates that model

    def __str__(self) -> str:
        *earlier, text = map(str, self.jobs)
        roles = ["init" if self.last_trains else "checkpoint", "init"]
        return text + "".join(f" with the {role} of {job}" for role, job in zip(roles, earlier[::-1], strict=False))


def run_step(step: Step, out: Path, wandb: bool = False) -> list[Run]:
    *earlier, last = step.jobs
    start: dict[str, Path] = {}
    with explaining_memory():
        for job in earlier:
            # Someone who is tuning on validation data is not shown a test score on the way.
            runs = run_plan(resolve(job.model_copy(update=start)), out, wandb, scored=last.split == "test")
            if len(runs) > 1:
                folders = listing(run.folder for run in runs)
                raise UsageError(f"{job.dataset} trains several models ({folders}); set joint_training.")
            start = {"init": runs[0].folder / MODEL_FILE}
            release_memory()
        if not step.last_trains:
            start = {"checkpoint": start["init"]}
        return run_plan(resolve(last.model_copy(update=start)), out, wandb)


def run_steps(steps: Sequence[Step], run: Callable[[Step], list[Run]]) -> tuple[list[list[Run]], list[str]]:
    """The runs of each step that finished, and a line for each that failed."""
    runs, failures = [], []
    for number, step in enumerate(steps, 1):
        say(f"[{number}/{len(steps)}] {step}", "bold")
        try:
            runs.append(run(step))
        except Exception as error:
            if world_size() > 1:
                raise  # the other processes may not have failed, and would fall out of step
            if not isinstance(error, UsageError):
                say(traceback.format_exc())
            failures.append(f"{step}: {error if isinstance(error, UsageError) else repr(error)}")
            say(f"Failed: {failures[-1]}", "red")
        release_memory()
    return runs, failures
