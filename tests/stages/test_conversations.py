"""A row's system prompt, earlier turns, tool turns and tools reach every stage."""

import json
import shutil
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import pytest
import tiny
from pyarrow import parquet

import thinkshape as ts
from thinkshape.decoding import DECODINGS
from thinkshape.runs.loading import load_recipe, variant_recipes
from thinkshape.tasks.prompts import Prompt, with_system
from thinkshape.verl import runtime
from thinkshape.verl.export import export_to_verl
from thinkshape.verl.overrides import Cluster

BOX = "Put the answer in \\boxed{}."
LABELS = "Reply with billing or shipping."
TOOLS = [{"type": "function", "function": {"name": "stock", "parameters": {"type": "object"}}}]
CALL = {"id": "call00001", "type": "function", "function": {"name": "stock", "arguments": "{}"}}


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


TICKET = chat("Charged twice.", "billing", "And this one?", system=LABELS)
PARCEL = chat("My box is late.", "shipping", "And this one?", system=LABELS)
STOCK = [
    *chat("How many?", system="Give a number."),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "7 jars", "tool_call_id": CALL["id"]},
]
ROWS = [
    {"messages": TICKET, "answer": "billing"},
    {"messages": PARCEL, "answer": "shipping"},
    {"messages": STOCK, "answer": "7", "tools": TOOLS},
]
SOLVED = [row | {"trace": f"<think>Hm.</think>{row['answer']}"} for row in ROWS]


def saved(folder, rows, name="rows.jsonl"):
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder / name)


def lines(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def copy_with_tools(model, folder):
    """Its template writes the tools and their calls."""
    template = tiny.TEMPLATE.replace("{% for", "{{ tools | tojson if tools }}{% for", 1)
    calls = "{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}"
    shutil.copytree(model, folder)
    (folder / "chat_template.jinja").write_text(template.replace("{{ m.content }}", calls))


def in_order(values):
    return sorted(values, key=json.dumps)


def test_a_recipe_with_no_method_sends_each_conversation_as_it_is(fake_server, tmp_path):
    bare = [{"question": "Capital of Peru?", "answer": "Lima"}, {"question": "Tell me a story."}]
    sums = {"messages": chat("1 + 1?", "2", "2 + 2?"), "answer": "4"}
    data = {"test": saved(tmp_path, [*ROWS, *bare, sums])}
    fake_server.reply = lambda _: "<think>Hm.</think>billing"
    run = ts.run({"model": fake_server.url, "data": data, "evaluate": {}}, tmp_path / "run")
    expected = [TICKET, PARCEL, STOCK, *(chat(row["question"]) for row in bare)]
    expected.append(chat("1 + 1?", "2", f"2 + 2?\n\n{BOX}"))
    assert in_order(body["messages"] for body in fake_server.answered) == in_order(expected)
    assert [body["tools"] for body in fake_server.answered if "tools" in body] == [TOOLS]
    assert (run.results[0]["accuracy"], run.results[0]["ungraded"]) == (0.2, 1)
    assert {stage["status"] for stage in ts.run(tmp_path / "run").stages} == {"reused"}


def test_system_is_for_the_rows_that_have_none_and_a_variant_may_change_it(fake_server, tmp_path):
    data = {"test": saved(tmp_path, [{"messages": TICKET}, {"question": "2 + 2?"}])}
    recipe = {"model": fake_server.url, "system": "Be kind.", "data": data, "evaluate": {}}
    ts.run(recipe | {"variants": {"brief": {"system": "Be brief."}}}, tmp_path / "run")
    expected = [TICKET, chat("2 + 2?", system="Be kind."), chat("2 + 2?", system="Be brief.")]
    assert in_order(body["messages"] for body in fake_server.answered) == in_order(expected)


def test_training_needs_a_method_and_markers_come_as_a_pair():
    with pytest.raises(ts.UserError, match="Add `method`"):
        load_recipe(tiny.recipe("m", method=None))
    with pytest.raises(ts.UserError, match="open and close"):
        load_recipe(tiny.recipe("m", markers=["<r>"]))


def test_our_instructions_follow_theirs_and_ask_for_no_box():
    own, lone = ts.Problem("2 + 2?", "4", history=chat(system="Use digits.")), ts.Problem("2 + 2?", "4")
    assert Prompt("Think.").messages(own) == chat("2 + 2?", system="Use digits.\n\nThink.")
    assert Prompt("Think.").messages(lone) == chat("2 + 2?", system=f"Think. {BOX}")
    assert with_system([own, lone], "Use digits.") == [own, own]
    assert with_system([lone], None) == [lone]


@pytest.mark.parametrize("name", DECODINGS)
def test_every_call_of_every_decoding_has_the_conversation(name):
    history, after = chat("Hello.", "Hi.", system=LABELS), STOCK[2:]
    problem = ts.Problem("How many?", "7", history=history, tool_turns=after, tools=TOOLS)
    requests = []

    def generate(batch):
        requests.extend(batch)
        return [ts.Completion(f"Option 1: add {each.seed}\nScore: 5", tokens=5) for each in batch]

    model = SimpleNamespace(generate=generate, count_tokens=len)
    DECODINGS[name]().decode(Prompt("OURS").request(problem, 900), model, model, problem.task, lambda _: None)
    assert requests
    for request in requests:
        system, *earlier, question, call, result = request.messages
        assert system["content"].startswith(LABELS) and "How many?" in question["content"]
        assert (earlier, [call, result], list(request.tools)) == (history[1:], after, TOOLS)


def test_conversations_that_end_alike_keep_their_seeds_in_any_order(fake_server, tmp_path):
    for name, rows in (("one", ROWS[:2]), ("other", ROWS[1::-1])):
        data = {"test": saved(tmp_path, rows)}
        ts.run({"model": fake_server.url, "data": data, "evaluate": {"temperature": 1}}, tmp_path / name)
    seeds = {(body["messages"][1]["content"], body["seed"]) for body in fake_server.answered}
    assert len(fake_server.answered) == 4 and len(seeds) == len({seed for _, seed in seeds}) == 2


def test_annotated_rows_keep_the_conversation_and_read_back(cli, fake_server, tmp_path):
    answers = {"Charged twice.": "billing", "My box is late.": "shipping", "How many?": "7"}
    fake_server.reply = lambda body: f"<think>Hm.</think>{answers[body['messages'][1]['content']]}"
    file = saved(tmp_path, ROWS)
    cli("annotate", file, "--method", "plain", "--traces-from", fake_server.url, "--out", "kept.jsonl")
    assert in_order(body["messages"] for body in fake_server.answered) == in_order([TICKET, PARCEL, STOCK])
    for row, given in zip(lines("kept.jsonl"), ROWS, strict=True):
        system, *turns, target = row["messages"]
        assert system["content"] == f"{given['messages'][0]['content']}\n\n{ts.PlainMethod.instructions}"
        assert (turns, row.get("tools")) == (given["messages"][1:], given.get("tools"))
        assert target["content"] == f"<think>\nHm.\n</think>\n{given['answer']}"
    cli("annotate", "kept.jsonl", "--method", "plain", "--out", "again.jsonl")
    assert lines("again.jsonl") == lines("kept.jsonl")


def test_sft_and_grpo_train_on_the_last_turn_of_whole_conversations(tiny_model, tmp_path, monkeypatch):
    from transformers import AutoTokenizer
    from trl import GRPOTrainer, SFTTrainer

    model, seen = tmp_path / "model", {}
    copy_with_tools(tiny_model, model)
    for trainer in (SFTTrainer, GRPOTrainer):

        def train(self, _name=trainer, _train=trainer.train, **options):
            seen[_name] = list(self.train_dataset)
            return _train(self, **options)

        monkeypatch.setattr(trainer, "train", train)
    lone = {"question": "Bye.", "answer": "other", "trace": "[THINK]Hm.[/THINK]other"}
    data = {"train": saved(tmp_path, [*SOLVED, lone]), "test": saved(tmp_path, ROWS[2:], "test.jsonl")}
    changes = {"method": "plain", "system": "Be kind.", "markers": ["<r>", "</r>"], "attention": {}}
    changes["sft"] = {"batch_size": 4, "own_prompt_share": 0}
    recipe = tiny.recipe(model, data=data | {"overlap": "keep"}, filter={"min": 0, "samples": 2}, **changes)
    run = ts.run(recipe, tmp_path / "run")

    decode, prompts = (
        AutoTokenizer.from_pretrained(model).decode,
        [row["prompt"] for row in seen[GRPOTrainer]],
    )
    for example, prompt, row in zip(seen[SFTTrainer], prompts, [*SOLVED, lone], strict=True):
        masked = example["labels"].count(-100)
        assert decode(example["input_ids"][:masked]) == prompt
        assert decode(example["labels"][masked:]) == f"<r>Hm.</r>{row['answer']}<|end|>"
        assert all(turn["content"] in prompt for turn in row.get("messages", chat("Bye.", system="Be kind.")))
    assert [prompt.count('"stock"') for prompt in prompts] == [0, 0, 2, 0]
    card = json.loads((run.model / "thinkshape.json").read_text())
    assert card["messages"]["math"][0]["content"] == f"{{system}}\n\n{ts.PlainMethod.instructions}"
    assert card["markers"] == ["<r>", "</r>"]
    (maps,) = (tmp_path / "run").glob("stages/attention-*/attention.json")
    (output,) = lines(tmp_path / "run" / run.results[-1]["outputs"])
    assert json.loads(maps.read_text())["maps"][-1]["prompt_end"] == output["prompt_tokens"]


@pytest.mark.parametrize(
    ("markers", "opening", "closing"),
    [
        (None, "[THINK]", "[/THINK]"),
        (None, "<|channel>thought\n", "<channel|>"),
        (["<r>", "</r>"], "<r>", "</r>"),
    ],
)
def test_trl_reward_reads_any_markers_and_sees_the_conversation(markers, opening, closing):
    seen = []
    verifier = SimpleNamespace(verify=lambda problem, reply: seen.append(problem) or reply == "billing")
    reward = ts.trl_reward(ts.PlainMethod("paper", verifier=verifier), markers=markers)
    texts = [f"{opening}Hm.{closing}billing", f"{opening}billing"]
    assert reward([TICKET] * 2, texts, answer=["billing"] * 2) == [1, 0]
    assert reward([TICKET] * 2, texts, answer=["billing"] * 2, question=["And this one?"] * 2) == [1, 0]
    assert [problem.messages for problem in seen] == [TICKET, TICKET]
    assert reward([f"Which? {opening}"] * 2, [f"Hm.{closing}billing", "billing"], answer=["billing"] * 2) == [
        1,
        0,
    ]


def test_a_bundle_renders_whole_conversations_in_the_models_markers(tiny_model, tmp_path, monkeypatch):
    """verl's base classes are stood in for. real_verl/check.py has the real ones."""
    from transformers import AutoTokenizer

    class Rows:
        def __init__(self, file, tokenizer):
            self.tokenizer, self.rows = tokenizer, parquet.read_table(file).to_pylist()

        def __getitem__(self, index):
            return self.rows[index]

    verl = MagicMock(ModuleType, RLHFDataset=Rows, RewardManagerBase=object)
    verl.compute_grpo_outcome_advantage = verl.register_adv_est = MagicMock()
    for name in (
        "experimental.reward_loop.reward_manager.base",
        "trainer.ppo.core_algos",
        "utils.dataset.rl_dataset",
    ):
        monkeypatch.setitem(sys.modules, f"verl.{name}", verl)
    model, bundle = tmp_path / "model", tmp_path / "bundle"
    copy_with_tools(tiny_model, model)
    data = {"train": saved(tmp_path, SOLVED)}
    recipe = tiny.recipe(model, method="plain", data=data, markers=["<r>", "</r>"], evaluate=None)
    changes = {"sft.batch_size": 1, "sft.own_prompt_share": 0}
    export_to_verl(recipe, bundle, Cluster(1, 1), changes, run=tmp_path / "run")
    examples, prompts, _ = runtime.hooks(bundle / "hooks.py")

    tokenizer = AutoTokenizer.from_pretrained(model)
    rollouts = prompts(bundle / "grpo.parquet", tokenizer)
    taught = examples(bundle / "sft.parquet", tokenizer, SimpleNamespace(max_length=512))
    for index, row in enumerate(SOLVED):
        prompt = rollouts[index]["raw_prompt"][0]["content"]
        assert all(turn["content"] in prompt for turn in row["messages"])
        assert prompt.count('"stock"') == 2 * ("tools" in row)
        assert tokenizer.decode(taught[index]["input_ids"]) == f"{prompt}<r>Hm.</r>{row['answer']}<|end|>"
    score = runtime.Bundle(bundle / "reward.py").compute_score
    assert [score("", text, "7", rollouts[2]["extra_info"])["acc"] for text in ("<r>8</r>7", "<r>7")] == [
        1,
        0,
    ]


def test_a_judges_calls_are_counted_saved_and_billed_apart(fake_server, tmp_path):
    verdict = json.dumps({"reason": "Same.", "verdict": "yes"})
    fake_server.reply = lambda body: verdict if "verdict" in str(body) else "<think>Hm.</think>Payments."
    data = {"test": saved(tmp_path, [*ROWS, {"question": "Tell me a story."}])}
    judge = {"name": "judge", "model": fake_server.url}
    recipe = {"model": fake_server.url, "verifier": judge, "data": data, "evaluate": {}}
    planned = ts.run(recipe, tmp_path / "run", dry_run=True)
    assert planned.needs["evaluate base on rows"]["judge_calls"] == 3 and not fake_server.answered
    run = ts.run(recipe, tmp_path / "run")
    assert (run.results[0]["accuracy"], run.usage["calls"], run.judge_usage["calls"]) == (1, 4, 3)
    assert len(lines(run.folder / "calls/judge.jsonl")) == 3 and run.report
    again = ts.run(recipe, tmp_path / "run", overrides={"verifier.token_budget": 10**6})
    assert again.stages[0]["status"] == "reused" and len(fake_server.answered) == 7


def test_a_dry_run_calls_no_judge_and_a_bundle_takes_none(fake_server, tiny_model, tmp_path):
    judge, data = {"name": "judge", "model": fake_server.url}, {"train": saved(tmp_path, SOLVED)}
    recipe = tiny.recipe(tiny_model, verifier=judge, data=data, teacher=fake_server.url, evaluate=None)
    assert ts.run(recipe, tmp_path / "run", dry_run=True).estimates["annotate"]["calls"]
    assert not fake_server.answered and not (tmp_path / "run").exists()
    with pytest.raises(ts.UserError, match="no judge"):
        export_to_verl(recipe, tmp_path / "bundle", Cluster(1, 1))


def test_a_variants_judge_on_another_server_does_not_inherit_the_key():
    judge = {"name": "judge", "model": "http://127.0.0.1:1/v1", "server": {"api_key_env": "MY_KEY"}}
    variants = {"other": {"verifier.model": "http://127.0.0.1:2/v1"}, "same": {"seed": 1}}
    recipes = variant_recipes(load_recipe(tiny.recipe("m", verifier=judge, variants=variants)))
    keys = {name: each.verifier.options["server"]["api_key_env"] for name, each in recipes.items()}
    assert keys == {"default": "MY_KEY", "other": None, "same": "MY_KEY"}


@pytest.mark.parametrize(("opening", "closing"), [("<think>", "</think>"), ("<reasoning>", "</reasoning>")])
def test_a_teacher_gets_the_markers_only_if_its_family_is_unknown(
    fake_server, cli, tmp_path, opening, closing
):
    fake_server.render = lambda body: f"{body['messages'][-1]['content']}\n<|assistant|>\n{opening}\n"
    fake_server.reply, fake_server.parses_thinking = lambda body: f"Hm.\n{closing}\\boxed{{4}}", False
    rows = saved(tmp_path, [{"question": "2 + 2?", "answer": 4}])
    options = ("--traces-from", fake_server.url, "--markers", "<reasoning>", "</reasoning>")
    assert cli("annotate", rows, "--method", "plain", "--out", "out.jsonl", *options)[0] == 0
    assert fake_server.requests[0]["preserved_tokens"] == [opening, closing]
    assert lines("out.jsonl")[0]["messages"][-1]["content"] == "<think>\nHm.\n</think>\n\\boxed{4}"
