"""The diversity method in a run, in `score`, and in the study."""

import json

import pytest
import tiny
from support import public_file, read_jsonl

import thinkshape as ts
from thinkshape.core.statistics import linear_fit
from thinkshape.core.tags import strip_tags
from thinkshape.models.local import LocalModel


def test_training_prompts_explain_the_tags_and_evaluation_prompts_do_not(
    tiny_model, tmp_path, monkeypatch, cli
):
    from trl import GRPOTrainer

    requests, rollouts = [], []
    job, train = LocalModel._job, GRPOTrainer.train
    monkeypatch.setattr(
        LocalModel, "_job", lambda self, request, then: requests.append(request) or job(self, request, then)
    )
    monkeypatch.setattr(
        GRPOTrainer,
        "train",
        lambda self, **named: rollouts.extend(self.train_dataset["prompt"]) or train(self, **named),
    )
    overrides = {"data.train.config": "diverse", "evaluate.models": ["grpo"]}
    result = ts.run(tiny.recipe(tiny_model, method="diversity"), tmp_path / "run", overrides=overrides)
    cli("ask", result.folder, "Why?", "--max-tokens", 2)

    system, _, target = read_jsonl(result.folder / result.stages[0]["folder"] / "rows.jsonl")[0]["messages"]
    for text in (system["content"], target["content"], *rollouts):
        assert "\\possibleAnswer" in text and "\\thoughtchange" in text
    assert len(rollouts) == 16 and all(prompt.endswith("assistant\n<think>\n") for prompt in rollouts)
    assert len(requests) == 5 and all(request.prefix == "<think>\n" for request in requests)
    assert not any("possibleAnswer" in str(request.messages) for request in requests)
    assert all(row["thinking_open"] for row in read_jsonl(result.folder / result.results[0]["outputs"]))
    assert {"transitions", "candidates", "repeated", "unique", "true_ratio"} <= result.results[0].keys()

    snippet = (result.model / "README.md").read_text().split("```")[1].removeprefix("python")
    names = {"folder": result.model}
    exec(snippet.replace("1024", "2"), names)
    assert names["prompt"].endswith("assistant\n<think>\n")


def test_score_gives_the_five_metrics_with_or_without_references(cli, tmp_path):
    text = (
        "\\possibleAnswer{3} \\thoughtchange{Wait} \\possibleAnswer{4} \\possibleAnswer{4}</think>\\boxed{4}"
    )
    (tmp_path / "o.json").write_text(
        json.dumps([{"answer": "4", "output": text}, {"answer": "4", "output": "4"}])
    )
    summary = json.loads(cli("score", "o.json", "--method", "diversity", "--json")[1])
    expected = {"transitions": 0.5, "candidates": 1.5, "repeated": 0.5, "unique": 1, "true_ratio": 1 / 3}
    assert {name: summary[name] for name in expected} == pytest.approx(expected)

    status, out, _ = cli(
        "score", public_file("traces/disco_tagged_sft.jsonl"), "--method", "diversity", "--json"
    )
    assert status == 0 and json.loads(out)["candidates"] > 1 and json.loads(out)["true_ratio"] is None


def test_the_fit_on_the_papers_five_points():
    fit = linear_fit([7.62, 4.95, 3.95, 3.34, 4.05], [97.5, 95.0, 82.5, 80.0, 70.0])
    # By hand: Sxy = 57.425, Sxx = 11.38988, Syy = 512.5.
    assert fit["slope"] == pytest.approx(57.425 / 11.38988)
    assert fit["r_squared"] == pytest.approx(57.425**2 / (11.38988 * 512.5))
    assert linear_fit([1, 2], [3, 4]) is None and linear_fit([1, 1, 1], [3, 4, 5]) is None


def test_the_study_retags_every_model_alike(cli, tmp_path):
    for name, doubts in (("a", 0), ("b", 1), ("c", 2)):
        thought = (
            "So the answer is 4. " + "Wait, let me check that. Two pairs are two and two more. " * doubts
        )
        rows = [
            {
                "question": f"Q{n}?",
                "answer": "4" if n < doubts else "5",
                "output": f"<think>{thought}</think>\\boxed{{4}}",
            }
            for n in range(2)
        ]
        rows[0]["output"] = rows[0]["output"].replace("the answer", "\\thoughtchange{the} answer")
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    result = json.loads(cli("study", "a.json", "b.json", "c.json", "--json")[1])
    table = [(row["model"], row["accuracy"], row["transitions"]) for row in result["models"]]
    assert table == [("a", 0, 0), ("b", 0.5, 1), ("c", 1, 2)] and result["same_problems"]
    assert (
        result["fits"]["transitions"]["r_squared"] == pytest.approx(1)
        and result["fits"]["candidates"] is None
    )
    assert "at least 3 models" in cli("study", "a.json", "b.json")[1]


def test_the_study_of_three_real_models_leaves_their_text_unchanged(cli, tmp_path):
    file = public_file("traces/math_gsm8k_traces.jsonl.gz")
    status, out, _ = cli("study", file, "--out", "tagged.jsonl")
    assert status == 0 and "across 3 models" in out and "R²" in out
    tagged = read_jsonl(tmp_path / "tagged.jsonl")
    assert [strip_tags(row["completion"]) for row in tagged] == [row["response"] for row in read_jsonl(file)]


def test_the_study_counts_what_a_model_annotator_fails_on(cli, fake_server, tmp_path):
    rows = [
        {"question": "Q?", "answer": "4", "model": name, "output": f"{name} says it is 4."} for name in "xy"
    ]
    (tmp_path / "o.json").write_text(json.dumps(rows))
    fake_server.reply = lambda body: "I would rather not."
    arguments = ["study", "o.json", "--annotator", fake_server.url, "--json"]
    assert json.loads(cli(*arguments, "--dry-run")[1])["calls"] == 2
    for _ in range(2):
        models = json.loads(cli(*arguments)[1])["models"]
        assert [(sum(row["untagged"].values()), row["candidates"]) for row in models] == [
            (1, None),
            (1, None),
        ]
    assert len(fake_server.answered) == 4


@pytest.mark.parametrize(("share", "plainly_asked"), [(0.25, 2), (0, 0)])
def test_a_share_of_sft_examples_is_asked_with_the_evaluation_prompt(
    tiny_model, tmp_path, monkeypatch, share, plainly_asked
):
    from thinkshape.training import trainer as sft

    seen, encode = [], sft.encode_example
    monkeypatch.setattr(sft, "encode_example", lambda *given: seen.append(given[1]) or encode(*given))
    recipe = tiny.recipe(tiny_model, method="diversity", grpo=None, evaluate=None)
    overrides = {"data.train.config": "diverse", "data.train.limit": 8, "sft.evaluation_prompt_share": share}
    overrides["sft.own_prompt_share"] = 0
    ts.run(recipe, tmp_path, overrides=overrides)
    assert sum("possibleAnswer" not in system["content"] for system, _, _ in seen) == plainly_asked
    assert len(seen) == 8 and all("possibleAnswer" in target["content"] for _, _, target in seen)
    other = ts.run(recipe, tmp_path, overrides=overrides | {"sft.evaluation_prompt_share": 1}, dry_run=True)
    assert [stage["status"] for stage in other.stages] == ["reused", "pending"]
