"""A trained model without thinkshape. As a script: FOLDER QUESTION MAX_TOKENS."""

import json
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer


def plain_greedy(folder, question, max_tokens):
    """With transformers alone, and only what the model's folder says."""
    card = json.loads((folder / "thinkshape.json").read_text())
    messages = [
        m | {"content": m["content"].replace("{question}", question)} for m in card["messages"]["math"]
    ]
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    greedy = {"do_sample": False, "repetition_penalty": 1.0}
    written = model.generate(**inputs, **greedy, max_new_tokens=max_tokens)[
        0, inputs["input_ids"].shape[1] :
    ].tolist()
    return tokenizer.decode([token for token in written if token not in model.generation_config.eos_token_id])


if __name__ == "__main__":
    print(json.dumps(plain_greedy(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))))
