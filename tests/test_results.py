"""The tables of docs/results.md and the README follow from the committed records."""

import json
import math
import re
from pathlib import Path
from statistics import mean

import pytest
from support import read_jsonl

import thinkshape as ts
from thinkshape.analysis.locate import SAMPLE
from thinkshape.core.statistics import share_interval
from thinkshape.data.files import write_jsonl

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "results.md").read_text(encoding="utf-8").replace("\N{MINUS SIGN}", "-")
LINES = PAGE.splitlines()
PROSE = " ".join(LINES)
README = (ROOT / "README.md").read_text(encoding="utf-8").splitlines()
FORCED = "Early exit, forced reply"
WAYS = {
    "Full thinking": "thinking",
    "Early exit": "tuned",
    FORCED: "forced",
    "Fixed thinking budget": "thinking-budget",
    "Thinking off": "no-thinking",
}
GRAPHS = {
    "Graphs": "graph",
    "Graphs as draft, kept up to 192 tokens": "graph-draft",
    "Thinking off as draft, kept up to 256 tokens": "no-thinking-draft",
}
FILES = WAYS | GRAPHS | {"Trimmed": "trim"}
IN_README = set(WAYS) - {FORCED}
HEADLINE = ROOT / "results" / "headline"
GAMING = {"SFT": "paper_sft", "GRPO, `paper`": "paper_grpo"}
GUARDED = {
    f"Guarded {shape}, {stage}": f"{method}_{stage.lower()}"
    for shape, method in (("graphs", "graph"), ("tags", "diversity"))
    for stage in ("SFT", "GRPO")
}


def records_of(model):
    if model in GAMING:
        return ROOT / "results" / "diversity-gaming" / f"{GAMING[model]}_generated_standard.jsonl"
    return ROOT / "results" / "guarded-rewards" / f"{GUARDED[model]}_generated_standard.jsonl"


def table_row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def accuracy_tokens_and_overflows(records):
    right = sum(record["correct"] for record in records)
    low, high = share_interval(right, len(records))
    return (
        f"{100 * right / len(records):.3g}% ({100 * low:.0f}\N{EN DASH}{high:.0%})",
        round(mean(record["tokens"] for record in records)),
        sum(record["finish_reason"] == "length" for record in records),
    )


@pytest.mark.parametrize("model", GUARDED)
def test_accuracy_length_and_structure_under_the_guarded_rewards(model):
    records, counted = (
        read_jsonl(records_of(model)),
        "nodes" if "graphs" in model else "transitions",
    )
    structure = mean(record["metrics"][counted] for record in records)
    assert table_row(model, *accuracy_tokens_and_overflows(records), f"{structure:.2f}") in LINES


@pytest.mark.parametrize(("method", "shape"), [("graph", "graphs"), ("diversity", "tags")])
def test_the_guarded_rewards_in_training(method, shape):
    steps = read_jsonl(ROOT / "results" / "guarded-rewards" / "training" / f"{method}.jsonl")
    rewards = [step["reward"] for step in steps if "reward" in step]
    third = len(rewards) // 3
    assert f"from {mean(rewards[:third]):.2f} to {mean(rewards[-third:]):.2f} for {shape}" in PROSE


@pytest.mark.parametrize("intervention", ["initial-truncation", "repetition-elimination"])
def test_what_an_intervention_rescues(intervention):
    before, after = (
        read_jsonl(ROOT / "results" / "gsm8k-3b" / f"default_base_gsm8k_{decoding}.jsonl")
        for decoding in ("standard", intervention)
    )
    cut = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    assert {old["finish_reason"] for old, _ in cut} == {"length"}
    finished = sum(new["finish_reason"] == "stop" for _, new in cut)
    right = sum(new["correct"] for _, new in cut)
    further = mean(new["tokens"] + new["discarded_tokens"] - old["tokens"] for old, new in cut)
    assert table_row(f"`{intervention}`", len(cut), finished, right, f"{further:,.0f}") in LINES


@pytest.mark.parametrize("model", GAMING)
def test_accuracy_length_and_tags_under_each_diversity_reward(model):
    records = read_jsonl(records_of(model))
    tags = (
        mean(record["metrics"][name] for record in records)
        for name in ("transitions", "candidates", "unique")
    )
    cells = (*accuracy_tokens_and_overflows(records), *(f"{count:.2f}" for count in tags))
    assert table_row(model, *cells) in LINES


@pytest.mark.parametrize(
    ("before", "after"),
    [tuple(GAMING), *((f"{shape}, SFT", f"{shape}, GRPO") for shape in ("Guarded graphs", "Guarded tags"))],
)
def test_verdicts(cli, before, after):
    files = (records_of(model) for model in (before, after))
    found = json.loads(cli("compare", *files, "--json")[1])
    points = (100 * share for share in (found["accuracy_change"], *found["accuracy_interval"]))
    change = "{:+.3g} ({:+.0f} to {:+.0f})".format(*points)
    ratio = "{:.2f} ({:.2f} to {:.2f})".format(found["token_ratio"], *found["token_ratio_interval"])
    assert table_row(before, after, f"`{found['verdict']}`", change, ratio) in LINES


def headline_file(way):
    return HEADLINE / f"{FILES[way]}.jsonl.gz"


def in_points(found):
    points = (100 * share for share in (found["accuracy_change"], *found["accuracy_interval"]))
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*points)


@pytest.mark.parametrize("way", FILES)
def test_headline_accuracy_and_tokens(way):
    found, records = ts.score(headline_file(way)), read_jsonl(headline_file(way))
    assert [record["id"] for record in records] == (HEADLINE / "test_ids.txt").read_text().split()
    assert all(record["question"] and "MIT" in record["credit"] for record in records)
    accuracy, _, overflows = accuracy_tokens_and_overflows(records)
    assert found.accuracy == pytest.approx(mean(record["correct"] for record in records))
    counts = (found.thinking_tokens, found.reply_tokens, found.discarded_tokens, found.prompt_tokens)
    assert table_row(way, accuracy, *(f"{count:,.0f}" for count in counts), overflows) in LINES
    row = table_row(way, f"{found.accuracy:.1%}", f"{sum(counts[:3]):,.0f}")
    assert way not in IN_README or any(line.startswith(row) for line in README)


def verdict_cells(before, after):
    found = ts.compare(headline_file(before), headline_file(after)).to_json()
    flips = (len(found["flipped"][key]) for key in ("lost", "gained"))
    ratio = "{:.2f} ({:.2f} to {:.2f})".format(found["token_ratio"], *found["token_ratio_interval"])
    return f"`{found['verdict']}`", *flips, in_points(found), ratio


def ratio_without_overflows(before, after):
    """A draft's overflow shows only in the outputs of the way that wrote it."""
    ways = (before, after, after.partition(" as draft")[0])
    rows = zip(*(read_jsonl(headline_file(way)) for way in ways), strict=True)
    rest = [row[:2] for row in rows if all(each["finish_reason"] == "stop" for each in row)]
    spent = sum(new["tokens"] + new["discarded_tokens"] for _, new in rest)
    return f"{spent / sum(old['tokens'] for old, _ in rest):.2f}"


def compare_with_some_counted_wrong(records, wrong, folder):
    """Against full thinking. It changes `wrong`, which are among `records`, in place."""
    for record in wrong:
        record |= {"completion": "\\boxed{-1}", "finish_reason": "stop", "correct": False}
    write_jsonl(folder / "strict.jsonl", records)
    return ts.compare(headline_file("Full thinking"), folder / "strict.jsonl")


@pytest.mark.parametrize("way", list(WAYS)[1:])
def test_headline_verdicts(way):
    cells = verdict_cells("Full thinking", way)
    assert table_row(way, *cells) in LINES
    shown = (line for line in README if line.startswith(table_row(way)))
    assert way not in IN_README or next(shown).endswith(table_row(cells[0]))


TRAINED_PAIRS = [
    ("Thinking off", "Graphs"),
    ("Early exit", "Trimmed"),
    ("Fixed thinking budget", "Trimmed"),
    *(("Full thinking", way) for way in (*GRAPHS, "Trimmed")),
]


@pytest.mark.parametrize("pair", TRAINED_PAIRS)
def test_verdicts_on_the_trained_models(pair):
    assert table_row(*pair, *verdict_cells(*pair), ratio_without_overflows(*pair)) in LINES


def test_the_trim_models_examples_and_figures():
    choosing, after = (read_jsonl(HEADLINE / f"{name}.jsonl.gz") for name in ("choosing", "choosing-trim"))
    learnt, before = choosing[: -len(after)], choosing[-len(after) :]
    assert f"its {sum(row['correct'] for row in learnt)} right traces on the first {len(learnt)}" in PROSE
    assert [(row["id"], row["correct"]) for row in after] == [(row["id"], True) for row in before]
    ratio = sum(row["tokens"] for row in after) / sum(row["tokens"] for row in before)
    assert f"other {len(after)} training problems, it kept every answer with {ratio:.2f} of" in PROSE
    found = ts.compare(headline_file("Full thinking"), headline_file("Trimmed")).to_json()
    assert f"generates {1 - found['token_ratio']:.0%} fewer tokens in one" in PROSE
    scored = ts.score(headline_file("Trimmed"))
    tokens = scored.thinking_tokens + scored.reply_tokens
    assert f"it got {scored.accuracy:.1%} right with {tokens:.0f} tokens" in " ".join(README)
    loops = accuracy_tokens_and_overflows(read_jsonl(headline_file("Trimmed")))[2]
    assert f"still loops until the cap {loops} times" in PROSE


def test_the_trim_model_fails_if_a_box_is_required(tmp_path):
    def unboxed(records):
        finished = (record for record in records if record["finish_reason"] == "stop")
        return [record for record in finished if "\\boxed" not in record["completion"].split("</think>")[-1]]

    assert not unboxed(read_jsonl(headline_file("Full thinking")))
    records = read_jsonl(headline_file("Trimmed"))
    bare = unboxed(records)
    assert f"{len(bare)} finished replies lack the box" in PROSE
    assert f"counts {sum(record['correct'] for record in bare)} of them as right" in PROSE
    found = compare_with_some_counted_wrong(records, bare, tmp_path)
    accuracy = mean(record["correct"] for record in records)
    assert f"accuracy is {accuracy:.1%} and the verdict is `{found.verdict}`" in PROSE


def test_the_graph_models_examples_and_choosing_problems():
    held_out = (HEADLINE / "choosing_ids.txt").read_text().split()
    sources = read_jsonl(HEADLINE / "sources.jsonl.gz")
    assert f"are {sum(row['correct'] and row['id'] not in held_out for row in sources)} of its own" in PROSE
    files = (
        HEADLINE / f"{name}.jsonl.gz" for name in ("choosing-graph", "choosing", "choosing-graph-card-prompt")
    )
    right = (sum(row["correct"] for row in read_jsonl(file)) for file in files)
    assert re.search("it gets {} of them right, against full thinking's {}.*it gets {}".format(*right), PROSE)
    valid = ts.score(headline_file("Graphs"), method="graph").to_json()["metrics"]["valid_graph"]
    assert f"{500 * valid:.0f} graphs are valid" in PROSE


def test_the_share_of_loops_in_the_saving():
    pairs = list(zip(*(read_jsonl(headline_file(way)) for way in list(WAYS)[:2]), strict=True))
    cut = [new for old, new in pairs if old["finish_reason"] == "length"]
    gains = sum(new["correct"] for new in cut)
    assert f"loops until the cap {len(cut)} times, and {gains} of the gains" in PROSE
    rest = [(old, new) for old, new in pairs if new not in cut]
    spent = sum(new["tokens"] + new["discarded_tokens"] for _, new in rest)
    assert f"the ratio is {spent / sum(old['tokens'] for old, _ in rest):.2f}" in PROSE
    ended = [
        row["tokens"] for row in read_jsonl(headline_file("Thinking off")) if row["finish_reason"] == "stop"
    ]
    assert f"loops {500 - len(ended)} times, and otherwise takes {mean(ended):.0f} tokens" in PROSE
    assert f"takes {mean(new['calls'] for _, new in pairs):.0f} calls" in PROSE


def test_early_exit_passes_with_its_cut_off_output_counted_as_wrong(tmp_path):
    records = read_jsonl(headline_file("Early exit"))
    (cut,) = (record for record in records if record["finish_reason"] == "length")
    assert cut["correct"]
    found = compare_with_some_counted_wrong(records, [cut], tmp_path)
    assert (found.verdict, round(found.accuracy_change, 3)) == ("pass", 0.004)


def test_early_exit_against_the_budget():
    budget = headline_file("Fixed thinking budget")
    found = ts.compare(budget, headline_file("Early exit")).to_json()
    assert f"by only {in_points(found)} points" in PROSE


def test_tune_found_what_compare_does():
    tuned = json.loads((HEADLINE / "tune.json").read_text())
    found = ts.compare(headline_file("Full thinking"), headline_file("Early exit")).to_json()
    for key in ("verdict", "accuracy_change", "token_ratio"):
        assert tuned[key] == pytest.approx(found[key])


@pytest.mark.parametrize(("confidence", "repeats"), [(0.95, 1), (0.9, 2), (0.95, 2), (0.99, 2), (0.99, 3)])
def test_the_settings_replayed_on_the_choosing_problems(confidence, repeats):
    def exit_of(record):
        answers = []
        for probe in record["probes"]:
            is_sure = probe["finish_reason"] == "stop" and math.exp(probe["logprob"]) >= confidence
            answers.append(is_sure and probe["text"])
            if is_sure and answers[-repeats:] == answers[-1:] * repeats:
                return probe["at"], bool(ts.grade(f"\\boxed{{{probe['text']}}}", record["answer"]))
        return record["completion"].index("</think>"), record["correct"]

    records = read_jsonl(HEADLINE / "choosing.jsonl.gz")
    ends, grades = zip(*map(exit_of, records), strict=True)
    lost = sum(record["correct"] and not grade for record, grade in zip(records, grades, strict=True))
    left = sum(ends) / sum(record["completion"].index("</think>") for record in records)
    assert table_row(confidence, repeats, lost, f"{left:.0%}") in LINES


def test_the_sample_is_the_first_outputs_with_their_credit(cli):
    sample = read_jsonl(SAMPLE)
    assert sample == read_jsonl(HEADLINE / "choosing.jsonl.gz")[:50]
    assert all("GSM8K" in record["credit"] and "MIT" in record["credit"] for record in sample)
    assert json.loads(cli("score", "sample", "--json")[1])["n"] == 50
