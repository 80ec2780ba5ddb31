"""How many right solutions the graph rules keep, in how many tokens, and how many the reward pays.

python benchmarks/teacher_yield.py DATA_FOLDER --show 20

`--show` prints that many graphs of the MATH traces, drawn by seed.
"""

import argparse
import random
from collections import Counter
from pathlib import Path
from statistics import median

from public_data import read
from tokenizers import Tokenizer

import thinkshape as ts
from thinkshape.core.thinking import split
from thinkshape.data.problems import load_problems


def report(name: str, problems: list[ts.Problem], tokenizer: Tokenizer) -> list[tuple[ts.Problem, str]]:
    method, rejected, kept = ts.GraphMethod(), Counter[str](), []
    for problem in problems:
        try:
            kept.append((problem, method.annotate(problem)))
        except ts.Rejected as rejection:
            rejected[rejection.reason] += 1
    paid = sum(method.score(*row).metrics["graph_score"] for row in kept)
    print(f"{name}: kept {len(kept)} of {len(problems)}; {paid:.0f} earn the graph term; {dict(rejected)}")
    for part, text in {"whole": str, "thinking": lambda text: split(text).thinking}.items():
        pairs = [
            [len(tokenizer.encode(text(t))) for t in (problem.trace, target)] for problem, target in kept
        ]
        before, after = map(sum, zip(*pairs, strict=True))
        if all(old for old, _ in pairs):
            shares = [new / old for old, new in pairs]
            print(
                f"  {part}: {before} -> {after} tokens ({after / before:.1%}); median {median(shares):.1%}; "
                f"{sum(share < 1 / 3 for share in shares)} rows under a third"
            )
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public data")
    parser.add_argument("--show", type=int, default=0)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM3-3B", help="a hub id")
    options = parser.parse_args()
    tokenizer, kept = Tokenizer.from_pretrained(options.tokenizer), {}
    traces = [
        ts.Problem(row["problem"], row["answer"].rpartition("#### ")[2], row["id"], trace=row["response"])
        for row in read(options.data / "traces/math_gsm8k_traces.jsonl.gz")
    ]
    for name in ("math500", "gsm8k"):
        own = [problem for problem in traces if problem.id.startswith(name)]
        right = [problem for problem in own if ts.grade(problem.trace, problem.answer)]
        kept[name] = report(f"{name}, right traces of {len(own)}", right, tokenizer)
    solutions = load_problems(str(options.data / "benchmarks/gsm8k_train_first2000.jsonl.gz"))
    report("GSM8K's own solutions", solutions, tokenizer)
    for problem, target in random.Random(0).sample(kept["math500"], options.show):
        print(f"\n{problem.id}: {problem.question}\n{target}")


if __name__ == "__main__":
    main()
