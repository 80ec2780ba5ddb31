"""What holds for all decodings: the bill, the estimate, the batches, and several samples."""

import json
import random
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read_jsonl
from word_model import WordModel, parts_of, text_of

import thinkshape as ts
from thinkshape.core.errors import BudgetSpent
from thinkshape.core.settings import Generation
from thinkshape.decoding import DECODINGS, make_decoding
from thinkshape.models.budget import Budget
from thinkshape.models.caller import Caller, Estimate
from thinkshape.models.engines import LocalEngine
from thinkshape.models.saved_calls import SavedCalls
from thinkshape.stages.evaluate import Evaluation
from thinkshape.tasks import TASKS
from thinkshape.tasks.prompts import Prompt

SMALL = {
    "initial-truncation": {"continuations": 3},
    "repetition-elimination": {"continuations": 3, "min_repeats": 2, "temperature": 0},
    "thinking-budget": {"tokens": 5},
    "early-exit": {"every": 2, "repeats": 1},
    "draft-first": {"drafts": 2, "confidence": 0.5},
    "majority-vote": {"samples": 3},
    "tree-of-thoughts": {"depth": 3},
}
PIECES = [
    "<think>",
    "</think>",
    "\nOption 1: a",
    "\nOption 2: b",
    "\nOption 3: c",
    " Score: 7",
    " \\boxed{2}",
]
PIECES += [" so", " so" * 40, "<proposer>", "<summarizer>", "</summarizer>", " DONE"]
every_decoding = pytest.mark.parametrize("name", DECODINGS)


def erratic(seed):
    """It thinks or not, is cut off or not, and keeps to a format by chance."""

    def write(request):
        chance = random.Random(
            f"{seed} {request.messages} {request.prefix} {request.temperature and request.seed}"
        )
        return "".join(chance.choices(PIECES, k=chance.randrange(6)))

    return write


def thorough(request):
    """It makes a search take every call, and runs each to its cap."""
    options = "".join(f"Option {n}: try {request.seed} {n}\n" for n in range(1, 5))
    return options + " so" * 200


def evaluation(name, count=1, kind="math", options=None, **generation):
    problems = [ts.Problem(f"Question {n}?", "SECRET", str(n), kind, "SECRET") for n in range(count)]
    decoding = make_decoding(name, SMALL.get(name, {}) if options is None else options)
    return Evaluation(problems, Prompt(), Generation(max_tokens=40, **generation), decoding, 0, None, None)


def caller(model, folder, budget=None):
    return Caller(LocalEngine(model, 8), SavedCalls(Path(folder) / "calls.jsonl"), budget or Budget())


@every_decoding
@settings(max_examples=40)
@given(
    st.integers(),
    st.sampled_from(list(TASKS)),
    st.booleans(),
    st.none() | st.integers(55, 130),
    st.booleans(),
)
def test_every_token_is_billed_and_foreseen_and_no_answer_is_seen(name, seed, kind, opens, context, samples):
    model, job = (
        WordModel(erratic(seed), opens, context),
        evaluation(name, 1, kind, temperature=samples * 0.5),
    )
    with TemporaryDirectory() as folder:
        ((result, _),) = job.generate(caller(model, folder), "test").values()
    written = sum(each.tokens for each in model.written)
    assert result.tokens + result.discarded_tokens == written and 0 <= result.thinking_tokens <= result.tokens
    assert result.prompt_tokens == sum(each.prompt_tokens for each in model.written)
    estimate = job.estimate(None)
    assert len(model.requests) <= estimate.max_calls and written + result.prompt_tokens <= estimate.max_tokens
    assert not any("SECRET" in repr(request) for request in model.requests)


@pytest.mark.parametrize("name", ["loop-stop", "early-exit"])
def test_the_estimate_of_a_decoding_that_may_end_early_bounds_what_is_left(name, tmp_path):
    model, job = (
        WordModel(lambda request: "<think>" * (not request.prefix) + " so" * 200),
        evaluation(name, 3),
    )
    with pytest.raises(BudgetSpent):
        job.generate(caller(model, tmp_path, Budget(150)), "test")
    rest, budget = job.estimate(caller(model, tmp_path)), Budget()
    job.generate(caller(model, tmp_path, budget), "test")
    assert 0 < budget.calls <= rest.max_calls < job.estimate(None).max_calls
    assert budget.prompt_tokens + budget.completion_tokens <= rest.max_tokens


@pytest.mark.parametrize("name", [name for name in DECODINGS if name not in ("loop-stop", "early-exit")])
def test_the_estimate_is_reached_but_not_passed_and_shrinks_with_saved_calls(name, tmp_path):
    model, job = WordModel(thorough), evaluation(name, 3)
    whole = job.estimate(caller(model, tmp_path))
    assert whole == job.estimate(None) and not model.requests
    with pytest.raises(BudgetSpent):
        job.generate(caller(model, tmp_path, Budget(whole.prompt_tokens // 3 + 40)), "test")
    before, rest, budget = len(model.requests), job.estimate(caller(model, tmp_path)), Budget()
    job.generate(caller(model, tmp_path, budget), "test")
    assert before > 0 and budget.calls <= rest.max_calls == whole.max_calls - before
    assert budget.prompt_tokens + budget.completion_tokens <= rest.max_tokens
    assert job.estimate(caller(model, tmp_path)) == Estimate()
    if not job.starts_as_standard and name != "draft-first":  # It takes no second draft after a cut-off one.
        assert len(model.requests) == whole.calls
        assert sum(each.tokens for each in model.written) == whole.max_completion_tokens


@every_decoding
def test_batches_are_full(name, tmp_path):
    model = WordModel(thorough)
    evaluation(name, 16).generate(caller(model, tmp_path), "test")
    assert {len(batch) for batch in model.batches} == {8}


@every_decoding
def test_a_decoding_says_truly_whether_it_starts_as_standard(name, tmp_path):
    model, job = WordModel(thorough), evaluation(name)
    job.generate(caller(model, tmp_path), "test")
    assert (model.requests[0] == job.request(0)) == job.starts_as_standard


def test_a_search_that_outgrows_the_context_still_answers_and_says_so(tmp_path):
    def write(request):
        return "\\boxed{2}" if "notes" in text_of(request) else f"step {request.seed} of a long way round"

    model, job = WordModel(write, context=100), evaluation("tot", options={})
    ((result, lapses),) = job.generate(caller(model, tmp_path), "test").values()
    assert parts_of(result).reply == "\\boxed{2}" and 1 < result.text.count("chosen") < 8
    assert any(lapse.startswith("a call of tree-of-thoughts outgrew") for lapse in lapses)


@every_decoding
def test_a_real_local_model_is_billed_as_it_is_used(cli, tiny_model, tmp_path, name):
    options = [f"--decoding-set={key}={value}" for key, value in SMALL.get(name, {}).items()]
    command = ["eval", tiny_model, "--on", "generated", "--limit", 2, "--max-tokens", 8, "--decoding", name]
    status, out, err = cli(*command, *options, "--out", "o.jsonl", "--json")
    assert status == 0, err
    usage, outputs = json.loads(out)["usage"], read_jsonl(tmp_path / "o.jsonl")
    assert sum(each["tokens"] + each["discarded_tokens"] for each in outputs) == usage["completion_tokens"]
    assert sum(each["prompt_tokens"] for each in outputs) == usage["prompt_tokens"]
    assert 2 <= usage["calls"] <= json.loads(cli(*command, *options, "--dry-run", "--json")[1])["max_calls"]


@pytest.mark.parametrize("name", ["tot", "got", "dot", "majority-vote", "terse-draft", "no-thinking"])
@pytest.mark.parametrize("kind", ["llama.cpp", "hosted"])
def test_a_server_with_a_small_context_is_billed_as_it_is_used(cli, fake_server, name, kind):
    fake_server.kind, fake_server.context = kind, 75
    fake_server.reply = lambda body: (
        f"<think>hm</think>1. a\n2. {body['seed']}" + " b" * (body["seed"] % 3 * 20)
    )
    status, out, err = cli("ask", fake_server.url, "Two and two?", "--decoding", name, "--json")
    assert status == 0, err
    result, lengths = (
        json.loads(out),
        [len(fake_server.reply(body).split()) + 3 for body in fake_server.answered],
    )
    assert result["tokens"] + result["discarded_tokens"] == sum(lengths) and result["reply"].startswith(
        "1. a"
    )
    assert len({json.dumps(body) for body in fake_server.answered}) == len(lengths)


def test_more_samples_add_to_the_saved_calls_and_rename_the_stage(tmp_path):
    model = WordModel(lambda request: f"\\boxed{{{request.seed}}}")
    one, three = (evaluation("standard", 2, temperature=0.6, samples=samples) for samples in (1, 3))
    for job, name in ((one, "one.jsonl"), (three, "three.jsonl")):
        job.run(caller(model, tmp_path), "test", tmp_path / name)
    before, after = read_jsonl(tmp_path / "one.jsonl"), read_jsonl(tmp_path / "three.jsonl")
    assert [(each["id"], each.pop("sample")) for each in after] == [(id, n) for id in "01" for n in range(3)]
    assert after[::3] == before and len({each["completion"] for each in after}) == len(model.requests) == 6
    assert three.generation_inputs() == one.generation_inputs() | {"samples": 3}
    assert "samples" not in one.generation_inputs() and three.estimate(None).calls == 6


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ([], "--temperature"),
        (["--decoding", "repetition-elimination"], "--temperature"),
        (["--decoding", "tot", "--decoding-set", "temperature=0"], "--temperature"),
        (["--decoding", "dot", "--temperature", 1], "--decoding-set temperature"),
    ],
)
def test_several_greedy_samples_are_refused_before_any_call(cli, fake_server, options, cure):
    status, _, err = cli("eval", fake_server.url, "--on", "generated", "--samples", 2, *options)
    assert status == 2 and "would be alike" in err and cure in err and not fake_server.requests


def test_a_decoding_that_samples_by_itself_takes_several_samples(cli, fake_server, tmp_path):
    options = ["--limit", 1, "--samples", 2, "--decoding", "majority-vote", "--out", "o.jsonl"]
    assert cli("eval", fake_server.url, "--on", "generated", *options)[0] == 0
    assert len(read_jsonl(tmp_path / "o.jsonl")) == 2
    assert len({body["seed"] for body in fake_server.answered}) == 16
