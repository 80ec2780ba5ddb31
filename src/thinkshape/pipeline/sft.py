"""The SFT stage."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkshape.core.errors import UserError
from thinkshape.core.settings import Sft

if TYPE_CHECKING:
    from thinkshape.backends.checkpoint import Checkpoint
    from thinkshape.backends.validation import Validator


def run_sft(
    start: "Checkpoint",
    rows_file: Path,
    settings: Sft,
    folder: Path,
    seed: int,
    validator: "Validator | None",
) -> dict[str, Any]:
    from thinkshape.backends.sft import encode_example, train_sft

    limit = min(settings.max_tokens, start.context_length or settings.max_tokens)
    examples, overlong = [], {}
    with rows_file.open(encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            example = encode_example(start.chat, row["messages"])
            if (length := len(example["input_ids"])) > limit:
                overlong[row["id"]] = length
            else:
                examples.append(example)
    if overlong and (settings.overlong == "stop" or not examples):
        longest = max(overlong, key=overlong.__getitem__)
        fits_model = overlong[longest] <= (start.context_length or overlong[longest])
        cure = "Raise `sft.max_tokens`" if fits_model else "That is more than the model reads: shorten it"
        raise UserError(
            f"{len(overlong):,} training example(s) pass the limit of {limit:,} tokens, and cutting would "
            f"lose their answers. The longest, problem {longest}, has {overlong[longest]:,}. {cure}"
            + (", or set `sft.overlong: drop` to leave them out." if examples else ".")
        )
    trained = train_sft(start, examples, settings, folder, seed, validator)
    tokens = sum(len(example["input_ids"]) for example in examples)
    return {"examples": len(examples), "tokens": tokens, **trained, "dropped_overlong": list(overlong)}
