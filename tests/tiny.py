"""A real Llama with a real tokenizer, small enough to train in seconds."""

import thinkshape as ts

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def build_model(folder):
    """Like many real models: the tokenizer adds a start token that the template writes too, the end of a turn
    is not the end-of-text token, the think tags are special tokens, and sampling is on by default."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    method = ts.GraphMethod()
    texts = [
        f"system user assistant {method.instructions} {problem.question} {method.annotate(problem)}"
        for problem in ts.load_problems("generated", limit=100)
    ]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = ["<s>", "</s>", "<|turn|>", "<|end|>", "<think>", "</think>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=640, special_tokens=special, initial_alphabet=alphabet)
    )
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=48,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=512,
        bos_token_id=0,
        eos_token_id=1,
    )
    model = LlamaForCausalLM(config)
    model.generation_config = GenerationConfig(
        bos_token_id=0, eos_token_id=1, do_sample=True, top_k=5, repetition_penalty=1.3
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def recipe(model, **changes):
    """Every stage, with next to no work in each."""
    return {
        "model": str(model),
        "method": "graph",
        "precision": "float32",
        "data": {"train": {"source": "generated", "limit": 16}, "test": {"source": "generated", "limit": 4}},
        "sft": {"batch_size": 4, "learning_rate": 5e-3},
        "grpo": {"steps": 2, "prompts_per_step": 2, "group_size": 2, "max_tokens": 8},
        "evaluate": {"max_tokens": 8},
        "general_check": False,
    } | changes
