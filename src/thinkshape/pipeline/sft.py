"""The SFT stage."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkshape.core.errors import UserError
from thinkshape.core.prompts import Prompt
from thinkshape.core.settings import Sft
from thinkshape.core.types import Message, Problem

if TYPE_CHECKING:
    from thinkshape.backends.checkpoint import Checkpoint
    from thinkshape.backends.validation import Validator


def conversations(rows_file: Path, evaluation: Prompt, share: float) -> Iterator[tuple[str, list[Message]]]:
    """Each row's id and messages. An evenly spread share of them is asked with the evaluation prompt.

    A small model that always sees the tags in its prompt learns to copy them, and writes none without it.
    """
    with rows_file.open(encoding="utf-8") as lines:
        for place, row in enumerate(map(json.loads, lines)):
            *asked, answered = row["messages"]
            if int((place + 1) * share) > int(place * share):
                asked = evaluation.messages(Problem(row["question"], "", kind=row["kind"]))
            yield row["id"], [*asked, answered]


def run_sft(
    start: "Checkpoint",
    rows: Iterator[tuple[str, list[Message]]],
    settings: Sft,
    folder: Path,
    seed: int,
    validator: "Validator | None",
) -> dict[str, Any]:
    from thinkshape.backends.sft import encode_example, train_sft

    limit = min(settings.max_tokens, start.context_length or settings.max_tokens)
    examples, overlong = [], {}
    for name, messages in rows:
        example = encode_example(start.chat, messages)
        if (length := len(example["input_ids"])) > limit:
            overlong[name] = length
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
