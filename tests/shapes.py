"""Folders with the published shapes of models that cannot be downloaded in tests, and no weights."""

import shutil

from transformers import AutoConfig

# The family, hidden size, MLP size, layers, heads, key heads, vocabulary and tied head; then the parameters
# that its model card states, in billions.
SHAPES = {
    "Qwen/Qwen3-4B": ("qwen3", 2560, 9728, 36, 32, 8, 151_936, True, 4.0),
    "Qwen/Qwen3-8B": ("qwen3", 4096, 12_288, 36, 32, 8, 151_936, False, 8.2),
    "Qwen/Qwen3-14B": ("qwen3", 5120, 17_408, 40, 40, 8, 151_936, False, 14.8),
    "Qwen/Qwen3-32B": ("qwen3", 5120, 25_600, 64, 64, 8, 151_936, False, 32.8),
    "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B": ("qwen2", 3584, 18_944, 28, 28, 4, 152_064, False, 7.6),
    "deepseek-ai/DeepSeek-R1-Distill-Qwen-32B": ("qwen2", 5120, 27_648, 64, 40, 8, 152_064, False, 32.8),
}


def shaped_like(name, tiny_model, parent):
    folder = parent / name.partition("/")[2]
    if not folder.exists():
        shutil.copytree(tiny_model, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        family, hidden, mlp, layers, heads, key_heads, vocabulary, tied, _ = SHAPES[name]
        AutoConfig.for_model(
            family,
            hidden_size=hidden,
            intermediate_size=mlp,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=key_heads,
            head_dim=128,
            vocab_size=vocabulary,
            tie_word_embeddings=tied,
            max_position_embeddings=40_960 if family == "qwen3" else 131_072,
        ).save_pretrained(folder)
    return str(folder)
