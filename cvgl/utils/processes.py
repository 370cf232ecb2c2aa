"""Starting one process for each device, or joining those that torchrun, srun or submitit started."""

import os

import torch
import torch.distributed as dist
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment, SLURMEnvironment

from cvgl.utils import distributed
from cvgl.utils.console import stderr
from cvgl.utils.errors import UsageError
from cvgl.utils.hardware import DEVICE_SETTING, default_device


def launch(devices: int = 1, nodes: int = 1) -> None:
    if dist.is_available() and dist.is_initialized():
        return
    if "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        _join()
    elif devices * nodes > 1:
        _check_devices(devices)
        os.environ["LOCAL_WORLD_SIZE"] = str(devices)
        tasks = _slurm_tasks()
        if tasks == devices * nodes:
            _take_place_from_slurm()
            _join()
        elif tasks == nodes or not tasks:
            _start(devices, nodes)
        else:
            raise UsageError(
                f"SLURM started {tasks} tasks, but --devices {devices} on {nodes} node(s) needs one for each device "
                "or one for each node. Set --ntasks-per-node, and start cvgl with srun."
            )
    stderr.quiet |= distributed.rank() > 0


def _slurm_tasks() -> int:
    """How many copies of this command SLURM started. A batch script is one, however many tasks its job may have."""
    if "SLURM_JOB_ID" not in os.environ and "SLURM_NTASKS" not in os.environ:
        return 0
    in_batch_script = "SLURM_SUBMIT_DIR" in os.environ and "SLURM_STEP_ID" not in os.environ
    return 1 if in_batch_script else int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "1"))


def _check_devices(devices: int) -> None:
    device = default_device()
    names_an_index = os.environ.get(DEVICE_SETTING, "")[-1:].isdecimal()
    if device.type not in ("cpu", "cuda") or names_an_index:
        raise UsageError("--devices takes the first GPUs, or CPU processes. Choose GPUs with CUDA_VISIBLE_DEVICES.")
    one_each = _slurm_tasks() >= devices and torch.cuda.device_count() == 1  # as under --gpus-per-task=1
    if device.type == "cuda" and devices > torch.cuda.device_count() and not one_each:
        raise UsageError(f"--devices is {devices}, but this node has {torch.cuda.device_count()} GPUs.")


def _meet_at_slurms_first_node() -> None:
    cluster = SLURMEnvironment(auto_requeue=False)
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))


def _take_place_from_slurm() -> None:
    _meet_at_slurms_first_node()
    environ = os.environ
    environ.update(RANK=environ["SLURM_PROCID"], LOCAL_RANK=environ["SLURM_LOCALID"], WORLD_SIZE=str(_slurm_tasks()))


def _join() -> None:
    os.environ.setdefault("LOCAL_WORLD_SIZE", os.environ["WORLD_SIZE"])
    on_gpus = default_device().type == "cuda"
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl" if on_gpus else "gloo")


def _start(devices: int, nodes: int) -> None:
    """Each node's first process starts the others by running this same command."""
    if nodes > 1 and _slurm_tasks():
        _meet_at_slurms_first_node()
        os.environ["NODE_RANK"] = os.environ["SLURM_NODEID"]
    # Left to choose, Lightning would take any SLURM job to have started the processes already.
    environment = LightningEnvironment()
    Fabric(
        accelerator=default_device().type, strategy="ddp", devices=devices, num_nodes=nodes, plugins=environment
    ).launch()


class Launched(LightningEnvironment):
    """Tells a Trainer that its processes are all there, and which this one is."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return distributed.rank() % distributed.devices_per_node()

    def node_rank(self) -> int:
        return distributed.rank() // distributed.devices_per_node()

    def teardown(self) -> None:
        """The processes outlive the Trainer, and so must their settings."""
