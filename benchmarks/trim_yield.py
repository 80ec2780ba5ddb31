"""How many right traces `trim` keeps, and how much of their thinking it removes.

python benchmarks/trim_yield.py math_gsm8k_traces.jsonl.gz [--show 20]

`--show` prints that many rows, drawn by seed, each with the start of what was cut.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path
from statistics import mean

from public_data import read
from tokenizers import Tokenizer

import thinkshape as ts
from thinkshape.core.thinking import split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="rows with id, dataset, problem, answer and response")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM3-3B", help="a hub id")
    parser.add_argument("--show", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    tokenizer, method = Tokenizer.from_pretrained(options.tokenizer), ts.TrimMethod()

    groups, shown = defaultdict(list), []
    for row in read(options.source):
        if not ts.grade(row["response"], row["answer"], "math"):
            continue
        problem = ts.Problem(row["problem"], row["answer"], row["id"], "math", row["response"])
        try:
            texts = [split(text).thinking for text in (row["response"], method.annotate(problem))]
        except ts.Rejected as rejection:
            print(f"rejected {problem.id}: {rejection}")
            texts = []
        shown += [(problem, *texts)] if texts else []
        sizes = [len(tokenizer.encode(text, add_special_tokens=False)) for text in texts]
        for name in ("all", row["dataset"], row["model"]):
            groups[name].append(sizes)

    for name, right in groups.items():
        kept = [sizes for sizes in right if sizes]
        before, after = map(sum, zip(*kept, strict=True))
        print(
            f"{name}: kept {len(kept)} of {len(right)} right traces, {sum(a == b for a, b in kept)} of them "
            f"whole. Thinking tokens: {before:,} -> {after:,} ({1 - after / before:.1%} removed; "
            f"{mean(1 - b / a for a, b in kept):.1%} of the mean row)"
        )
    for problem, whole, trimmed in random.Random(options.seed).sample(shown, options.show):
        print(f"\n===== {problem.id}: {problem.question} [{problem.answer}]\n{trimmed}")
        print(f"----- cut: {whole[len(trimmed) :][:200].strip()}")


if __name__ == "__main__":
    main()
