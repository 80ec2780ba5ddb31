"""Sums to learn, and Qwen3-shaped models with random weights, a tokenizer and a chat template."""

import json
import random
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

import thinkshape as ts
from thinkshape.methods import prompt_for
from thinkshape.models.hardware import device, free_memory

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_KEYS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_KEYS_OF_HEADS = ("num_attention_heads", "num_key_value_heads", "head_dim")
SHAPES = {
    "learner": (512, 64, 192, 2, 2, 1, 32),
    "small": (4096, 128, 480, 3, 4, 1, 48),
    "Qwen3-4B": (151_936, 2560, 9728, 36, 32, 8, 128),
}
_NAMES = ("Ada", "Ben", "Cleo", "Dev", "Eli", "Fay", "Gus", "Hana", "Ivo", "Jun")
_THINGS = ("pens", "cups", "hats", "keys", "maps", "figs", "nuts", "bags")


def sums() -> list[dict[str, str]]:
    """640 different questions, in a fixed order."""
    rows = [
        {
            "question": f"{name} has {a} {things} and {verb} one more. How many now?",
            "answer": str(a + 1),
            "trace": f"{a} + 1 = {a + 1}",
        }
        for name in _NAMES
        for things in _THINGS
        for verb in ("gets", "buys")
        for a in (2, 4, 6, 8)
    ]
    random.Random(0).shuffle(rows)
    return rows


def build(shape: str, parent: Path) -> Path:
    if (folder := parent / shape).exists():
        return folder
    config = Qwen3Config(
        **dict(zip(_KEYS + _KEYS_OF_HEADS, SHAPES[shape], strict=True)),
        tie_word_embeddings=shape != "learner",
        eos_token_id=2,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    with torch.device(device() if shape == "Qwen3-4B" else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    if shape == "learner":  # LoRA leaves the head frozen, and at its usual scale no token could be likely.
        torch.nn.init.normal_(model.get_output_embeddings().weight, std=0.4)
        torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.5)
    model.save_pretrained(draft := parent / f"{shape}.draft")
    _tokenizer(config.vocab_size).save_pretrained(draft)
    del model
    free_memory()
    return draft.rename(folder)


def _tokenizer(size: int) -> PreTrainedTokenizerFast:
    method = ts.PlainMethod()
    problems = [ts.Problem(**row) for row in sums()]
    texts = [each["content"] for problem in problems for each in prompt_for(method, None).messages(problem)]
    texts += ["system\nuser\nassistant\n" + method.annotate(problem) for problem in problems[:50]]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special, alphabet = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=510, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(texts, trainer)
    # Random weights write any token, so each needs a text.
    saved = json.loads(core.to_str())
    vocabulary = saved["model"]["vocab"]
    vocabulary |= {f"Ġw{token}": token for token in range(len(vocabulary), size - 2)}
    core = Tokenizer.from_str(json.dumps(saved))
    core.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=TEMPLATE
    )
