"""Generating in several training processes at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import gather_object
from torch.distributed.fsdp import FSDPModule

from thinkshape.core.types import Completion, Model, Request


@contextmanager
def in_step(model: Any) -> Iterator[None]:
    """With sharded weights, a pass needs every process. One that is done makes idle passes until all are."""

    def anyone_works(works: bool) -> bool:
        flag = torch.tensor(int(works), device=model.device)
        torch.distributed.all_reduce(flag, torch.distributed.ReduceOp.MAX)
        return bool(flag)

    def announce(*_: Any) -> None:
        anyone_works(True)

    with model.register_forward_pre_hook(announce, prepend=True):
        yield
    with torch.no_grad():
        while anyone_works(False):
            model(input_ids=torch.zeros(1, 1, dtype=torch.long, device=model.device), use_cache=False)
    for module in model.modules():
        if isinstance(module, FSDPModule):  # With no backward pass, some would stay gathered.
            module.reshard()


@dataclass(frozen=True)
class Team:
    """A Model. Every process gives the same requests, answers its share, and gets all the answers.

    Each `size` processes hold one copy of the model between them, and so have the same share.
    """

    model: Model
    accelerator: Any
    size: int = 1
    during: Callable[[], AbstractContextManager[None]] = nullcontext

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        accelerator = self.accelerator
        teams, own = accelerator.num_processes // self.size, accelerator.process_index // self.size
        with self.during():
            answered = self.model.generate(requests[own::teams])
        shares = gather_object([answered])[:: self.size]
        return [shares[place % teams][place // teams] for place in range(len(requests))]
