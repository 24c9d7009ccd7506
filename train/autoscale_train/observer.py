"""Notes each step of the optimizer in a rehearsal's workers. It needs nothing from the script but `torch.optim`."""

import json
import os
import signal
import traceback
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from autoscale_train.draws import seed_all
from autoscale_train.hooks import REHEARSAL

# About how many of a model's values stand for all of them.
SAMPLED = 8192


def observe() -> None:
    orders = json.loads(os.environ[REHEARSAL])
    # Both runs must begin with the same weights. Later starts get other seeds, as a script with none would.
    seed_all(orders["seed"])
    observer = Observer(Path(orders["log"]), orders["steps"], orders["last"])
    register_optimizer_step_pre_hook(observer.before_step)
    register_optimizer_step_post_hook(observer.after_step)
    torch.nn.modules.module.register_module_forward_pre_hook(observer.before_forward)
    _turn_off_noise()
    if orders["shared_gpus"]:  # NCCL refuses two ranks on one GPU.
        dist.init_process_group = _forcing(dist.init_process_group, backend="gloo", device_id=None)


class Observer:
    """Writes a line for each step of the script's first optimizer, and ends the process after some of them."""

    def __init__(self, log: Path, steps: int, last: bool) -> None:
        self._log, self._left, self._last = log, steps, last
        self._optimizer: object = None
        self._line: dict[str, Any] = {}
        self._low_precision = False
        self._generators: list[torch.Tensor] = []

    def before_forward(self, *_: object) -> None:
        self._low_precision |= torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")

    def before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._optimizer = self._optimizer or optimizer
        if optimizer is self._optimizer and _stepped_by_script():
            rates = [float(group["lr"]) for group in optimizer.param_groups]
            self._line = {"rates": rates, "before": _sample(_parameters(optimizer))}

    def after_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if optimizer is not self._optimizer or not self._line:
            return
        parameters = _parameters(optimizer)
        on_gpu = any(parameter.is_cuda for parameter in parameters)
        tf32 = on_gpu and (torch.backends.cuda.matmul.allow_tf32 or any(each.ndim > 2 for each in parameters))
        generators = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if on_gpu else [])]
        line, self._line = self._line, {}
        line |= {
            "after": _sample(parameters),
            "gradient": _sample(torch.zeros_like(each) if each.grad is None else each.grad for each in parameters),
            "low_precision": self._low_precision or tf32 or any(each.element_size() < 4 for each in parameters),
            "drew": not all(map(torch.equal, generators, self._generators)),
        }
        self._generators = generators
        if os.environ["RANK"] == "0":
            with self._log.open("a") as file:
                file.write(json.dumps(line) + "\n")
        self._left -= 1
        if self._left == 0:
            if dist.is_initialized():
                dist.barrier()  # The first to go would take the others with it, before rank 0 has written its line.
            if self._last:
                os._exit(0)
            os.kill(os.getpid(), signal.SIGTERM)


def _stepped_by_script() -> bool:
    """Before a sharded optimizer's state is loaded, PyTorch makes it by a step of its own, at a learning rate of 0."""
    return not any("distributed/checkpoint" in frame.filename for frame in traceback.extract_stack())


def _parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _sample(tensors: Iterable[torch.Tensor]) -> list[float]:
    """The same few values of each tensor, however it is sharded."""
    listed = list(tensors)
    values: list[float] = []
    for tensor in listed:
        whole = getattr(tensor, "full_tensor", tensor.to_dense)().detach().flatten()
        stride = whole.numel() * len(listed) // SAMPLED | 1  # Odd, so that it does not keep to one column.
        values += whole[::stride].double().tolist()
    return values


def _forcing(function: Callable[..., Any], **forced: object) -> Any:
    @wraps(function)
    def changed(*args: Any, **kwargs: Any) -> Any:
        call = signature(function).bind(*args, **kwargs)
        call.arguments.update(forced)
        return function(*call.args, **call.kwargs)

    return changed


def _turn_off_noise() -> None:
    """Dropout and BatchNorm differ with the size by their nature, and would hide every other difference."""
    for name in ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"):
        setattr(functional, name, _forcing(getattr(functional, name), training=False))
    attend, normalize = functional.scaled_dot_product_attention, functional.batch_norm

    def attend_to_all(*args: Any, **kwargs: Any) -> Any:
        named: dict[str, Any] = dict(zip(("dropout_p", "is_causal"), args[4:], strict=False)) | kwargs
        named["dropout_p"] = 0.0
        return attend(*args[:4], **named)

    def normalize_by_running_statistics(values: Any, mean: Any, *args: Any, **kwargs: Any) -> Any:
        return (normalize if mean is None else _forcing(normalize, training=False))(values, mean, *args, **kwargs)

    vars(functional).update(scaled_dot_product_attention=attend_to_all, batch_norm=normalize_by_running_statistics)
