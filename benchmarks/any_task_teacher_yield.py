"""How many choice and IFEval traces a model teacher makes graphs of, through `thinkshape annotate`.

python benchmarks/any_task_teacher_yield.py DATA_FOLDER --teacher URL --out FOLDER

The traces are short, right replies of real models, so that a teacher on a CPU can read them. `--trial` takes
two other rows, to try a prompt on. The calls are saved in the folder, so a second run is free.
"""

import argparse
import json
import random
import re
from pathlib import Path

from model_teacher_yield import annotate
from public_data import read

import thinkshape as ts
from thinkshape.data.choices import listed

EACH = 5
SHORTEST_REPLY = 300
LONGEST = {"choice": 2000, "ifeval": 1000}  # characters of question and reply


def candidates(folder: Path) -> list[dict]:
    rows = []
    for row in read(folder / "traces/gemma4_mmlu_pro.jsonl.gz"):
        question, reply = listed(row["question"], row["options"]), row["raw_response"].split("<channel|>")[-1]
        rows.append({"id": row["question_id"], "question": question, "answer": row["answer"], "trace": reply})
    for name in ("traces/math_gsm8k_traces.jsonl.gz", "graded/math500_rl7b_outputs.jsonl.gz"):
        for row in read(folder / name):
            if letter := re.fullmatch(r"\\text\{\(([A-E])\)\}", row["answer"]):
                pieces = re.split(r"<\\?/(?:think|assistant)>", row["response"])
                reply = [piece for piece in pieces if piece.strip()][-1]
                name = row.get("id") or row["unique_id"]
                rows.append({"id": name, "question": row["problem"], "answer": letter[1], "trace": reply})
    rows = [row | {"kind": "choice"} for row in rows]
    replies = {row["key"]: row["response"] for row in read(folder / "graded/ifeval_gpt4_responses.jsonl")}
    for row in read(folder / "benchmarks/ifeval.jsonl"):
        fields = {"id": str(row["key"]), "question": row["prompt"], "answer": "", "kind": "ifeval"}
        checks = {name: row[name] for name in ("instruction_id_list", "kwargs")}
        rows.append(fields | checks | {"trace": replies.get(row["key"], "")})
    return rows


def as_problem(row: dict) -> ts.Problem:
    return ts.Problem(row["question"], row["answer"], row["id"], row["kind"], row["trace"], meta=row)


def draw(folder: Path, trial: bool) -> list[dict]:
    drawn, rows = [], candidates(folder)
    for kind, longest in LONGEST.items():
        fitting = {
            row["question"]: row
            for row in rows
            if row["kind"] == kind
            and SHORTEST_REPLY <= len(row["trace"]) <= longest - len(row["question"])
            and ts.PlainMethod().score(as_problem(row), row["trace"]).metrics["correct"]
        }
        print(f"{kind}: {len(fitting)} problems fit")
        chosen = random.Random(0).sample(list(fitting.values()), min(EACH + 1, len(fitting)))
        drawn += chosen[EACH:] if trial else chosen[:EACH]
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public data")
    parser.add_argument("--teacher", required=True, help="as for `thinkshape annotate`")
    parser.add_argument("--out", required=True, type=Path, help="a folder for the rows and the saved calls")
    parser.add_argument("--concurrency", default="5")
    parser.add_argument("--trial", action="store_true")
    options = parser.parse_args()
    rows = {row["id"]: row for row in draw(options.data, options.trial)}
    options.out.mkdir(parents=True, exist_ok=True)
    traces, out = options.out / "traces.jsonl", options.out / "graph.jsonl"
    traces.write_text("".join(json.dumps(row) + "\n" for row in rows.values()), encoding="utf-8")
    summary = annotate("graph", traces, out, options)
    for row in read(out):
        target = row["messages"][-1]["content"]
        term = ts.GraphMethod().score(as_problem(rows[row["id"]]), target).terms["graph"]
        print(f"\n{row['id']}, graph term {term}\n{target.partition('</think>')[0]}")
    for row in read(out.with_suffix(".rejected.jsonl")):
        print(f"rejected {row['id']}, {row['reason']}: {row['detail']}")
    print(f"kept {summary['kept']} of {summary['read']}")


if __name__ == "__main__":
    main()
