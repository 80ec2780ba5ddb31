"""Generation with local weights through vLLM. Prompts and replies pass as tokens, so the text is the same."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.core.settings import Hardware
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.generation import Job
from thinkshape.models.hardware import free_memory, process_count
from thinkshape.models.local import LocalModel

# vLLM makes its own batches. This many requests keep it busy, and are then saved.
REQUESTS_AT_ONCE = 256


def rollout_settings(checkpoint: Checkpoint, hardware: Hardware, longest: int) -> dict[str, Any]:
    """For TRL. A model that is sharded for training is too large for vLLM's share of one GPU."""
    gpus = 1 if hardware.strategy == "ddp" else process_count(hardware)
    return {
        "use_vllm": True,
        "vllm_max_model_length": longest,
        "vllm_tensor_parallel_size": _gpus_for(checkpoint, gpus),
        # By default, the mismatch between the engines is multiplied up over a completion, against long ones.
        "vllm_importance_sampling_mode": "token_truncate",
    }


def _gpus_for(checkpoint: Checkpoint, gpus: int) -> int:
    return math.gcd(gpus, checkpoint.text_config.num_attention_heads)


class VllmModel(LocalModel):
    def __init__(self, checkpoint: Checkpoint, gpus: int) -> None:
        if checkpoint.generates_in_int8:
            raise UserError("vLLM does not generate in int8. Choose another precision, or switch vLLM off.")
        super().__init__(checkpoint)
        self._gpus = gpus

    def unload(self) -> None:
        super().unload()
        free_memory()

    @cached_property
    def _model(self) -> Any:
        from vllm import LLM

        free_memory()
        return LLM(
            model=self.checkpoint.name,
            dtype=self.checkpoint.precision,
            trust_remote_code=self.checkpoint.trust_remote_code,
            tensor_parallel_size=_gpus_for(self.checkpoint, self._gpus),
            max_model_len=-1,  # As much of the model's context as fits.
            generation_config="vllm",
        )

    def _write(self, jobs: Sequence[Job]) -> None:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        engine = self._model.llm_engine
        for place, job in enumerate(jobs):
            job.max_tokens = min(job.max_tokens, engine.model_config.max_model_len - len(job.prompt))
            settings = SamplingParams(
                max_tokens=job.max_tokens,
                temperature=job.temperature,
                seed=job.seed,
                stop_token_ids=list(job.stops),
                ignore_eos=True,
                detokenize=False,
                logprobs=None if job.logprobs is None else 0,
                output_kind=RequestOutputKind.DELTA,
            )
            engine.add_request(str(place), {"prompt_token_ids": job.prompt}, settings)
        while engine.has_unfinished_requests():
            for output in engine.step():
                job, more = jobs[int(output.request_id)], output.outputs[0]
                for place, token in enumerate(more.token_ids):
                    if not job.is_done:
                        job.add(token, more.logprobs[place][token].logprob if more.logprobs else 0.0)
                if job.is_done and not output.finished:
                    engine.abort_request([output.request_id])
