"""How many real traces a model teacher keeps with each method, measured through `thinkshape annotate`.

python benchmarks/model_teacher_yield.py math_gsm8k_traces.jsonl.gz --teacher URL --out FOLDER

The calls are saved in the folder, so a second run resumes, or prints the figures again for free.
"""

import argparse
import gzip
import json
import random
import subprocess
import sys
from pathlib import Path
from statistics import mean

from tokenizers import Tokenizer

import thinkshape as ts
from thinkshape.core.statistics import share_interval
from thinkshape.core.tags import CANDIDATE, TRANSITION, read_tags
from thinkshape.core.thinking import split

TRACES = 20
LONGEST = 8000


def read_rows(path: Path) -> list[dict]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def draw(source: Path) -> list[dict]:
    short = [row for row in read_rows(source) if len(row["response"]) <= LONGEST]
    return [
        {"id": row["id"], "question": row["problem"], "answer": row["answer"], "trace": row["response"]}
        for row in random.Random(0).sample(short, TRACES)
    ]


def annotate(method: str, traces: Path, out: Path, options: argparse.Namespace) -> dict:
    command = [sys.executable, "-m", "thinkshape", "annotate", traces, "--method", method, "--out", out]
    command += ["--teacher", options.teacher, "--concurrency", options.concurrency, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def report(
    method: str, summary: dict, out: Path, problems: dict[str, ts.Problem], tokenizer: Tokenizer
) -> None:
    def tokens(texts: list[str]) -> int:
        return sum(len(tokenizer.encode(split(text).thinking, add_special_tokens=False)) for text in texts)

    low, high = share_interval(summary["kept"], summary["read"])
    print(f"{method}: kept {summary['kept']} of {summary['read']} (95% interval {low:.0%} to {high:.0%})")
    for row in read_rows(out.with_suffix(".rejected.jsonl")):
        print(f"  rejected {row['id']}, {row['reason']}: {row['detail']}")
    calls = [row["completion"] for row in read_rows(out.with_suffix(".calls.jsonl"))]
    written = sum(call["tokens"] for call in calls)
    print(
        f"  {len(calls)} calls read {sum(call['prompt_tokens'] for call in calls)} tokens and wrote {written}"
    )
    kept = [(problems[row["id"]], row["messages"][-1]["content"]) for row in read_rows(out)]
    if not kept:
        return
    targets = [target for _, target in kept]
    if method == "graph":
        before, after = tokens([problem.trace for problem, _ in kept]), tokens(targets)
        print(f"  thinking tokens of kept rows: {before} -> {after} ({before / after:.1f} times fewer)")
        scores = [ts.GraphMethod().score(*row) for row in kept]
        for name in ("nodes", "graph_score"):
            print(f"  mean {name}: {mean(score.metrics[name] for score in scores):.2f}")
    else:
        copied = tokens([problem.trace for problem in problems.values()])
        print(f"  copying the thinking out would take {copied} tokens ({copied / written:.1f} times more)")
        names = [tag.name for target in targets for tag in read_tags(target)]
        for name in (CANDIDATE, TRANSITION):
            print(f"  {name} tags a row: {names.count(name) / len(kept):.2f}")
        scores = [ts.DiversityMethod().score(*row) for row in kept]
        print(f"  mean diversity term: {mean(score.terms['diversity'] for score in scores):.2f}")
    print(f"  mean guarded score: {mean(score.total for score in scores):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="rows with id, problem, answer and response")
    parser.add_argument("--teacher", required=True, help="as for `thinkshape annotate`")
    parser.add_argument("--out", required=True, type=Path, help="a folder for the rows and the saved calls")
    parser.add_argument("--concurrency", default="4")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM3-3B", help="a hub id")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained(options.tokenizer)
    rows = draw(options.source)
    options.out.mkdir(parents=True, exist_ok=True)
    traces = options.out / "traces.jsonl"
    traces.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    problems = {row["id"]: ts.Problem(**row) for row in rows}
    for method in ("graph", "diversity"):
        out = options.out / f"{method}.jsonl"
        report(method, annotate(method, traces, out, options), out, problems, tokenizer)


if __name__ == "__main__":
    main()
