"""vLLM in a trainer's own process, through TRL. It is awake only while it generates."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, reload
from typing import Any

from accelerate.utils import gather_object

from thinkshape.core.types import Request
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.hardware import free_memory
from thinkshape.models.local import LocalModel
from thinkshape.models.template import QUESTION
from thinkshape.models.vllm import engine_options
from thinkshape.models.vllm_engine import ENVIRONMENT, REQUESTS_AT_ONCE, Colocated, Copies, VllmFailed
from thinkshape.progress import note


@contextmanager
def vllm_hidden() -> Iterator[None]:
    """TRL imports vLLM if it is installed. A broken one would then stop all training, and any is slow."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("vllm", None)
    try:
        yield
    finally:
        if modules["vllm"] is None:
            del modules["vllm"]


def show_vllm(start: Checkpoint | None) -> Any:
    """TRL's module for vLLM, now with it. TRL has no setting for the options that we add."""

    def start_engine(**options: Any) -> Any:
        try:
            return stock(**options | (engine_options(start) if start else {}))
        except Exception as error:
            traceback.print_exc()
            raise VllmFailed(f"{type(error).__name__}: {error}") from error

    os.environ.update(ENVIRONMENT | os.environ)
    reload(import_module("trl.generation.vllm_client"))
    module: Any = reload(import_module("trl.generation.vllm_generation"))
    stock, module.LLM = module.LLM, start_engine
    return module


def match_names(engine: Any, start: Checkpoint) -> None:
    """Of a model such as Qwen3.5 we train the text part alone, which in vLLM is a part of the whole."""
    config = engine.model.config
    if config.get_text_config() is config and "text_config" in (start.read_json("config.json") or {}):
        weights = engine._iter_named_params
        engine._iter_named_params = lambda: ((f"language_model.{name}", each) for name, each in weights())


def start_for_validation(trainer: Any, start: Checkpoint, settings: dict[str, Any]) -> Any:
    """For SFT, with `rollout_settings`. None if it fails in any process, since SFT can do without."""
    engine, failure = None, ""
    try:
        engine = show_vllm(start).VLLMGeneration(
            trainer.accelerator.unwrap_model(trainer.model),
            trainer.accelerator,
            trainer.processing_class,
            tensor_parallel_size=settings["vllm_tensor_parallel_size"],
            gpu_memory_utilization=settings["vllm_gpu_memory_utilization"],
            max_model_length=settings["vllm_max_model_length"],
            max_num_seqs=REQUESTS_AT_ONCE,
            enable_sleep_mode=True,
            trust_remote_code=start.trust_remote_code,
        )
        match_names(engine, start)
        with awake(engine, start) as model:
            model.generate([Request([QUESTION], max_tokens=1)])
    except Exception as error:
        failure = repr(error.__cause__ or error)
        if engine is None:
            trainer.accelerator.wait_for_everyone()  # Those that started wait there.
    if failure := max(gather_object([failure])):
        note(f"vLLM failed ({failure}). Validation goes on without it, which is slower.")
        free_memory()
    return None if failure else engine


@contextmanager
def awake(engine: Any, start: Checkpoint) -> Iterator[LocalModel]:
    """With the trainer's weights as they are now."""
    try:
        engine.sync_weights()
        if engine.enable_sleep_mode:
            engine.llm.wake_up(tags=["kv_cache"])
        yield LocalModel(start, runner=Copies([Colocated(engine.llm)]))
    finally:
        if engine.enable_sleep_mode:
            engine.llm.sleep(level=2)
            engine._llm_weights_sleeping = True
