"""The client against a real llama.cpp server."""

import json
from dataclasses import replace

import pytest
import real_server

from thinkshape.core import thinking
from thinkshape.core.errors import TooLong
from thinkshape.core.settings import Server
from thinkshape.core.types import Request
from thinkshape.models.served import ServedModel

QUESTION = Request([{"role": "user", "content": "Name the capital of France in one word."}], max_tokens=24)
COUNTING = Request([{"role": "user", "content": "List the days of the week."}], max_tokens=16)


@pytest.fixture(scope="module")
def model(llama_server):
    return ServedModel(llama_server, Server())


@pytest.fixture(scope="module")
def thinking_server(tmp_path_factory):
    with real_server.serving(
        tmp_path_factory.mktemp("llama"), "--chat-template", real_server.THINKING_TEMPLATE
    ) as url:
        yield url


@pytest.fixture(scope="module")
def tokenizer():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(real_server.MODEL, "tokenizer.json"))


def test_it_answers_and_counts(model, tokenizer):
    [completion] = model.generate([QUESTION])
    assert "Paris" in completion.text
    assert (completion.finish_reason, completion.thinking_tokens) == ("stop", 0)
    assert completion.tokens == len(tokenizer.encode(completion.text)) + 1  # The end of the turn counts.
    assert completion.prompt_tokens > len(tokenizer.encode(QUESTION.messages[0]["content"]))
    assert model.name == "SmolLM2-135M-Instruct"


def test_its_tokenizer_is_the_model_s_own(model, tokenizer):
    text = " Naïve 🙂🙂 café: 12345 × 678 is unbelievably 大きい.\n\n  Done."
    encoded = tokenizer.encode(text)
    assert model.count_tokens(text) == len(encoded)
    for count in range(1, len(encoded)):
        # Where a character takes several tokens, it belongs to the rest.
        assert model.token_offset(text, count / len(encoded)) == encoded.offsets[count][0]


def test_a_seed_repeats_a_sample(model):
    hot = replace(QUESTION, max_tokens=5, temperature=3.0)
    first, again, other = model.generate([hot, hot, replace(hot, seed=2**63 + 1)])
    assert first.text == again.text != other.text


def test_a_schema_holds_the_reply(model):
    cities = {"city": {"enum": ["Lyon", "Nice"]}}
    schema = {"type": "object", "properties": cities, "required": ["city"], "additionalProperties": False}
    [completion] = model.generate([replace(QUESTION, max_tokens=40, schema=schema)])
    assert json.loads(completion.text) in ({"city": "Lyon"}, {"city": "Nice"})


def test_a_continuation_is_the_rest_of_the_unbroken_text(model):
    whole, start = model.generate([COUNTING, replace(COUNTING, max_tokens=6)])
    [rest] = model.generate([replace(COUNTING, max_tokens=10, prefix=start.text)])
    assert (whole.finish_reason, whole.tokens) == ("length", 16)
    assert start.text + rest.text == whole.text
    assert rest.prompt_tokens == whole.prompt_tokens + 6


@pytest.mark.parametrize("prefix", ["", "Well,"])
def test_a_prompt_beyond_the_context_is_too_long(model, prefix):
    messages = [{"role": "user", "content": "word " * real_server.CONTEXT}]
    with pytest.raises(TooLong, match=str(real_server.CONTEXT)):
        model.generate([Request(messages, 4, prefix)])


@pytest.mark.parametrize("reasoning_format", ["deepseek", "none"])
def test_cut_off_thinking_is_no_reply_and_can_be_continued(thinking_server, reasoning_format):
    model = ServedModel(thinking_server, Server(extra_body={"reasoning_format": reasoning_format}))
    whole, start = model.generate([replace(COUNTING, max_tokens=cap) for cap in (8, 4)])
    parts = thinking.split(whole.text, whole.thinking_open)
    assert parts.thinking and parts.reply is None
    assert whole.thinking_tokens == 8
    [rest] = model.generate([replace(COUNTING, max_tokens=4, prefix=start.text)])
    assert rest.thinking_open
    assert thinking.split(start.text + rest.text, thinking_open=True) == parts
    assert whole.prompt_tokens < rest.prompt_tokens <= whole.prompt_tokens + 4  # No second opening tag.


def test_thinking_in_a_field_of_its_own_is_put_back(thinking_server):
    # This model was never taught to close its thinking, so a grammar does that.
    grammar = r'root ::= "It is in France.\n</think>\nParis"'
    model = ServedModel(thinking_server, Server(extra_body={"grammar": grammar}))
    [completion] = model.generate([replace(QUESTION, max_tokens=40)])
    assert completion.text == "<think>\nIt is in France.\n</think>\nParis"
    assert 0 < completion.thinking_tokens <= completion.tokens


def test_thinking_written_in_pieces_is_the_unbroken_text(thinking_server):
    model, text = ServedModel(thinking_server, Server()), (start := "<think>\nThe days")
    for _ in range(4):
        [piece] = model.generate([replace(COUNTING, max_tokens=5, prefix=text, stop_loops=True)])
        text += piece.text
    assert text == start + model.generate([replace(COUNTING, max_tokens=20, prefix=start)])[0].text


@pytest.mark.parametrize("stop_loops", [False, True])
@pytest.mark.parametrize("prefix", ["", "<think>\nSo"])
def test_a_piece_may_end_inside_a_character_or_a_marker(thinking_server, prefix, stop_loops):
    request = replace(QUESTION, prefix=prefix, stop_loops=stop_loops)
    for written, cap in (("a🦩", 2), ("a</think>", 3)):
        model = ServedModel(thinking_server, Server(extra_body={"grammar": f'root ::= "{written}"'}))
        [piece] = model.generate([replace(request, max_tokens=cap)])
        assert (piece.finish_reason, piece.tokens) == ("length", cap)
        parts = thinking.split(piece.text, piece.thinking_open)
        assert parts.reply is None and written.startswith(parts.thinking) and parts.thinking


def test_log_probabilities_run_up_to_a_stop(model):
    request = replace(QUESTION, prefix="The capital", logprobs=True)
    stopped, capped = model.generate([replace(request, stop=[" is"]), replace(request, max_tokens=2)])
    assert (stopped.text, stopped.finish_reason, capped.text) == (" of France", "stop", " of France")
    assert stopped.logprob == pytest.approx(capped.logprob, abs=0.02) and stopped.logprob < 0


def test_a_loop_is_cancelled(thinking_server, tokenizer):
    model = ServedModel(thinking_server, Server(extra_body={"logit_bias": [[" characteristics", 100]]}))
    [cut] = model.generate([replace(QUESTION, max_tokens=1500, stop_loops=True)])
    assert cut.finish_reason == "length" and len(tokenizer.encode(cut.text)) <= cut.tokens < 80
    assert cut.prompt_tokens == model.generate([replace(QUESTION, max_tokens=1)])[0].prompt_tokens


def test_thinking_can_be_switched_off(thinking_server):
    [completion] = ServedModel(thinking_server, Server()).generate(
        [replace(QUESTION, max_tokens=3, thinking=False)]
    )
    assert completion.thinking_tokens == 0
    assert thinking.split(completion.text, completion.thinking_open).reply


def test_its_own_penalty_is_off_and_a_restart_keeps_its_weights(model, llama_server, tmp_path):
    with real_server.serving(tmp_path, "--repeat-penalty", 3) as url:
        penalised, seen = ServedModel(url, Server()), {}
        assert penalised.generate([COUNTING])[0].text == model.generate([COUNTING])[0].text
        penalised.join_run(seen)
    ServedModel(llama_server, Server()).join_run(seen)
    [weights] = {value for name, value in seen.items() if "weights" in name}
    assert weights
