"""Generation with local weights.

This is a loop of our own rather than `generate`, because each request has its own cap and seed, and because
a finished sequence should leave the batch instead of costing time until the longest one ends.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from thinkshape.backends.checkpoint import Checkpoint
from thinkshape.backends.hardware import device
from thinkshape.core.thinking import thinking_end
from thinkshape.core.types import Completion, Request


class LocalModel:
    """Generates the requests that it is given as one batch.

    The checkpoint's weights are loaded by the first call, unless `weights` stand in for them.
    `on_progress` is told how much more of a request is done, as a share of its cap.
    """

    def __init__(self, checkpoint: Checkpoint, weights: Any = None) -> None:
        self.checkpoint = checkpoint
        self.on_progress: Callable[[float], object] = lambda _: None
        self._chat = checkpoint.chat
        self._weights = weights

    @property
    def fingerprint(self) -> str:
        return f"{self.checkpoint.fingerprint} {self.checkpoint.precision}"

    def count_tokens(self, text: str) -> int:
        return len(self._chat.encode(text))

    def token_offset(self, text: str, share: float) -> int:
        ids = self._chat.encode(text)
        return len(self._chat.decode(ids[: round(share * len(ids))]).rstrip("\ufffd"))

    def check_fits(self, request: Request, what: str = "The request", cure: str = "") -> None:
        tokens = len(self._prompt_ids(request)) + request.max_tokens
        self.checkpoint.check_fits(tokens, f"{what}, with {request.max_tokens:,} tokens to answer in,", cure)

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        for request in requests:
            self.check_fits(request)
        prompts = [self._prompt_ids(request) for request in requests]
        written = self._write(requests, prompts) if requests else []
        return [self._completion(*parts) for parts in zip(requests, prompts, written, strict=True)]

    def unload(self) -> None:
        self.__dict__.pop("_model", None)

    @cached_property
    def _model(self) -> Any:
        return self.checkpoint.load().to(device()).eval() if self._weights is None else self._weights

    @cached_property
    def _stops(self) -> set[int]:
        return set(self._model.generation_config.eos_token_id)

    def _prompt_ids(self, request: Request) -> list[int]:
        return self._chat.prompt_ids(request.messages, request.prefix, request.thinking)

    @torch.inference_mode()
    def _write(self, requests: Sequence[Request], prompts: list[list[int]]) -> list[list[int]]:
        tokens = _pad_left(prompts)
        mask = _pad_left([[1] * len(prompt) for prompt in prompts])
        generators = [torch.Generator(device()).manual_seed(request.seed) for request in requests]
        written: list[list[int]] = [[] for _ in requests]
        active = list(range(len(requests)))
        cache: Any = None
        while True:
            output = self._model(
                input_ids=tokens,
                attention_mask=mask,
                position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            cache, logits = output.cache, output.logits[:, -1].float()
            chosen = logits.argmax(-1)
            for row, index in enumerate(active):
                if temperature := requests[index].temperature:
                    chances = (logits[row] / temperature).softmax(-1)
                    chosen[row] = torch.multinomial(chances, 1, generator=generators[index])[0]
            going_on = []
            for row, (index, token) in enumerate(zip(active, chosen.tolist(), strict=True)):
                written[index].append(token)
                left = requests[index].max_tokens - len(written[index])
                self.on_progress((1 + left if token in self._stops else 1) / requests[index].max_tokens)
                if left > 0 and token not in self._stops:
                    going_on.append(row)
            if not going_on:
                return written
            if len(going_on) < len(active):
                cache.reorder_cache(torch.tensor(going_on, device=device()))
                active = [active[row] for row in going_on]
            tokens = chosen[going_on, None]
            mask = torch.cat([mask[going_on], torch.ones_like(tokens)], dim=1)

    def _completion(self, request: Request, prompt: list[int], written: list[int]) -> Completion:
        stopped = written[-1] in self._stops
        ids = written[:-1] if stopped else written
        text = self._chat.decode(ids)
        thinking_open = self._chat.thinking_open(request.prefix, request.thinking)
        return Completion(
            text,
            tokens=len(written),
            thinking_tokens=self._chat.tokens_in_first(thinking_end(text, thinking_open), ids),
            prompt_tokens=len(prompt),
            max_tokens=request.max_tokens,
            finish_reason="stop" if stopped else "length",
            thinking_open=thinking_open,
        )


def _pad_left(rows: list[list[int]]) -> torch.Tensor:
    padded = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_side="left")
    return padded.to(device())
