"""thinkshape's defaults beside the fastest of several settings of stock TRL and transformers, without vLLM.

All have the same weights, precision, LoRA and work. A speed is reported, and fails no check.
"""

import random
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from part import Results
from peft import get_peft_model
from transformers import GenerationConfig
from work import Work, now, reward, seconds_after_first_step

from thinkshape.core.settings import Grpo, Lora, Sft, Training
from thinkshape.models.hardware import device, free_memory, gpu_memory
from thinkshape.models.local import LocalModel
from thinkshape.training.config import attention_kernel, lora_config
from thinkshape.training.trainer import PAPERS_OBJECTIVE
from thinkshape.training.trl_internals import GRPOTrainer, SFTTrainer, use_one_gpu

Rate = Callable[[], float]
GRPO_AIM = 1.5


def sft(folder: Path, small: bool) -> Results:
    from trl import SFTConfig

    work, settings = Work.of(folder, small), Sft(lora=Lora(), batch_size=8)
    rng, kernel = random.Random(0), attention_kernel(work.start, settings)
    lengths = [work.scaled(rng.randint(256, 1280)) for _ in range(work.scaled(8, by=4) * settings.batch_size)]

    def rate(trainer: Any) -> float:
        seconds, steps = seconds_after_first_step(trainer), trainer.state.global_step
        return sum(lengths) * (steps - 1) / steps / seconds

    def stock(**options: Any) -> float:
        config = _stock_config(SFTConfig, work, settings, 4, num_train_epochs=1, max_length=None, **options)
        rows, model = Dataset.from_list(work.examples(lengths)), _stock_model(work, kernel)
        return rate(SFTTrainer(model, config, train_dataset=rows, processing_class=work.start.chat.tokenizer))

    compact = {"padding_free": True} if kernel else {"train_sampling_strategy": "group_by_length"}
    others = {
        "TRL with little padding": partial(stock, **compact),
        "TRL with little padding and no checkpointing": partial(
            stock, **compact, activation_checkpointing=False
        ),
    }
    return _race(lambda: rate(work.sft(settings, lengths)), others)


def grpo(folder: Path, small: bool) -> Results:
    from trl import GRPOConfig

    work = Work.of(folder, small)
    settings = Grpo(lora=Lora(), steps=2, prompts_per_step=work.scaled(8, by=4), max_tokens=work.scaled(256))
    work.stop_after_about(settings.cap // 2)
    is_short = not small and gpu_memory() < 60e9  # TRL is faster with no checkpointing, where that fits.

    def rate(trainer: Any) -> float:
        seconds = seconds_after_first_step(trainer)
        return trainer.state.log_history[1]["completions/mean_length"] * settings.sequences_per_step / seconds

    def stock(**options: Any) -> float:
        options |= {"max_steps": 2, "beta": settings.beta, "max_completion_length": settings.cap}
        options |= {"num_generations": settings.group_size, "activation_checkpointing": is_short}
        config = _stock_config(GRPOConfig, work, settings, 8, **PAPERS_OBJECTIVE, **options)
        prompts = [work.start.chat.render(each) for each in work.conversations(2 * settings.prompts_per_step)]
        rows = Dataset.from_dict({"prompt": prompts})
        return rate(GRPOTrainer(_stock_model(work), reward, config, rows, None, work.start.chat.tokenizer))

    others = {"TRL": stock}
    if device() == "cuda":
        others["TRL with continuous batching"] = partial(stock, use_transformers_continuous_batching=True)
    return _race(lambda: rate(work.grpo(settings)), others, GRPO_AIM)


def generation(folder: Path, small: bool) -> Results:
    work = Work.of(folder, small)
    batch, cap, chat = work.scaled(64, by=8), work.scaled(256), work.start.chat
    work.stop_after_about(cap // 2)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would slow stock decoding, with a plan for each length.
    stops = work.start.stop_tokens
    prompts = [chat.prompt_ids(messages) for messages in work.conversations(2 * batch)]

    def rate(write: Callable[[int], int]) -> float:
        write(4)  # It loads the weights and compiles kernels.
        started = now()
        return write(cap) / (now() - started)

    def sampling(cap: int) -> GenerationConfig:
        return GenerationConfig(
            do_sample=True, top_k=0, max_new_tokens=cap, eos_token_id=stops, pad_token_id=0
        )

    def in_batches(model: Any, cap: int) -> int:
        tokens = 0
        for first in (0, batch):
            rows = {"input_ids": prompts[first : first + batch]}
            inputs = chat.tokenizer.pad(rows, padding_side="left", return_tensors="pt").to(model.device)
            written = model.generate(**inputs, generation_config=sampling(cap))
            written = written[:, inputs["input_ids"].shape[1] :]
            is_stop = torch.isin(written, written.new_tensor(stops))
            tokens += int((is_stop.cumsum(1) - is_stop.long() == 0).sum())
        return tokens

    def continuously(model: Any, cap: int) -> int:
        outputs = model.generate_batch(prompts, generation_config=sampling(cap), progress_bar=False)
        return sum(len(output.generated_tokens) for output in outputs.values())

    def stock(write: Callable[[Any, int], int]) -> float:
        return rate(partial(write, work.start.load().to(device()).eval()))

    others = {"transformers' generate": partial(stock, in_batches)}
    if device() == "cuda":
        others["transformers' continuous batching"] = partial(stock, continuously)
    return _race(
        lambda: rate(partial(work.generate, LocalModel(work.start, batch_size=batch), 2 * batch)), others
    )


def _race(ours: Rate, others: dict[str, Rate], aim: float | None = None) -> Results:
    own, rates = ours(), []
    yield None, f"thinkshape: {own:,.0f} tokens a second"
    for name, rate in others.items():
        free_memory()
        try:
            rates.append(rate())
            yield None, f"{name}: {rates[-1]:,.0f} tokens a second"
        except Exception as error:  # A setting may need more memory than there is, or a kernel from the hub.
            traceback.print_exc()
            yield None, f"{name}: it does not run here ({type(error).__name__})"
    if not rates:
        yield False, "no stock setting ran, so there is nothing to compare with"
        return
    yield None, f"thinkshape is {own / max(rates):.2f} times as fast as the best of those that ran"
    if aim:
        outcome = "reached" if own >= aim * max(rates) else "NOT reached"
        yield None, f"the aim of {aim} times stock TRL's speed is {outcome}"


def _stock_model(work: Work, kernel: str | None = None) -> Any:
    model = work.start.load(attn_implementation=kernel)
    return get_peft_model(model, lora_config(Lora(), model))


def _stock_config(config_class: Any, work: Work, settings: Training, micro_batch: int, **options: Any) -> Any:
    config = config_class(
        str(work.scratch()),
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=settings.sequences_per_step // micro_batch,
        learning_rate=settings.rate,
        bf16=work.start.precision == "bfloat16",
        use_cpu=device() == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        logging_steps=1,
        **options,
    )
    use_one_gpu(config)
    return config
