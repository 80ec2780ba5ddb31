"""Conversations of every kind go through annotation, SFT, GRPO and evaluation on a real small model."""

import pytest
from support import read_jsonl

import thinkshape as ts
from thinkshape.core.thinking import join, split
from thinkshape.data.files import write_jsonl

HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello."},
    {"role": "assistant", "content": "Hi."},
]
NO_COMMAS = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}
RECHECK = "\n\nWait, let me check that. Yes."
# The question, its columns, the thinking that is needed, and the reply.
ROWS = {
    "choice": (
        "Which is a fish? A. Owl B. Cod",
        {"answer": "B"},
        "An owl is a bird. A cod is a fish that swims. So the answer is B.",
        "B. Cod",
    ),
    "ifeval": (
        "Describe rain without commas.",
        NO_COMMAS,
        "The reply must describe rain. It must have no commas. One short sentence will do.",
        "Rain is wet.",
    ),
    "text": (
        "Billing or shipping? I was charged twice.",
        {"answer": "billing"},
        "They were charged twice. A double charge concerns payment. So it is billing.",
        "billing",
    ),
    "json": (
        "Ana is 31. Give her age as JSON.",
        {"answer": '{"age": 31}'},
        'The text is about Ana. Her age is 31. So I write {"age": 31}.',
        '{"age": 31}',
    ),
}


def saved(path):
    rows = [
        {"id": kind, "kind": kind, "messages": [*HISTORY, {"role": "user", "content": question}]}
        | columns
        | {"trace": join(thought + RECHECK, reply)}
        for kind, (question, columns, thought, reply) in ROWS.items()
    ]
    write_jsonl(path, rows)
    return str(path)


def kinds(run):
    return [stage["folder"].removeprefix("stages/").partition("-")[0] for stage in run.stages]


@pytest.mark.parametrize("method", ["graph", "trim"])
def test_every_kind_goes_through_every_stage(method, tmp_path):
    file, lora = saved(tmp_path / "rows.jsonl"), {"rank": 2, "last_layers": 1}
    recipe = {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "method": method,
        "data": {"train": file, "test": file, "overlap": "keep"},
        "sft": {"batch_size": 4, "lora": lora},
        "grpo": {"steps": 1, "prompts_per_step": 4, "group_size": 2, "max_tokens": 4, "lora": lora},
        "evaluate": {"models": ["grpo"], "max_tokens": 4},
        "general_check": False,
    }
    run = ts.run(recipe, tmp_path / "run")
    assert kinds(run) == ["annotate", "sft", "grpo", "evaluate"]
    assert run.results[0]["n"] == len(ROWS)

    rows = read_jsonl(tmp_path / "run" / run.stages[0]["folder"] / "rows.jsonl")
    assert [row["kind"] for row in rows] == list(ROWS)
    for row, (question, _, thought, reply) in zip(rows, ROWS.values(), strict=True):
        system, *turns, asked, answered = row["messages"]
        assert system["content"].startswith("Be brief.") and (turns, asked["content"]) == (
            HISTORY[1:],
            question,
        )
        parts = split(answered["content"])
        assert parts.reply == reply
        if method == "graph":
            assert len(ts.parse_graph(parts.thinking).nodes) > 1
        else:
            assert parts.thinking == thought + (RECHECK if row["kind"] == "ifeval" else "")


def test_bare_prompts_are_trained_on_by_sft_but_not_by_grpo(fake_server, tiny_model, tmp_path):
    fake_server.reply = lambda _: join(f"They paid twice, so it is billing.{RECHECK}", "billing")
    write_jsonl(tmp_path / "bare.jsonl", [{"prompt": f"Ticket {number}?"} for number in range(4)])
    recipe = {
        "model": str(tiny_model),
        "method": "trim",
        "data": {"train": str(tmp_path / "bare.jsonl")},
        "traces": {"model": fake_server.url, "samples": 2},
        "sft": {"batch_size": 4},
        "general_check": False,
    }
    grpo = {"steps": 1, "prompts_per_step": 2, "group_size": 2, "max_tokens": 4}
    with pytest.raises(ts.UserError, match="need references"):
        ts.run(recipe | {"grpo": grpo}, tmp_path / "refused")
    assert not fake_server.requests

    run = ts.run(recipe, tmp_path / "run")
    assert kinds(run) == ["annotate", "sft"]
    rows = tmp_path / "run" / run.stages[0]["folder"] / "rows.jsonl"
    assert [problem.answer for problem in ts.load_problems(rows)] == ["billing"] * 4
