"""Stop texts, loops and log-probabilities on a local model."""

import random

import pytest
import torch

from thinkshape.core.types import Request
from thinkshape.models.checkpoint import Checkpoint
from thinkshape.models.local import LocalModel
from thinkshape.models.watch import Watch

QUESTION = [{"role": "user", "content": "What is 2 + 2?"}]
LOOP = "Wait, 答案 may be another one 🤔. " * 200


@pytest.fixture(scope="module")
def checkpoint(tiny_model):
    return Checkpoint(tiny_model, "float32")


def watched(chat, text, thinking_open=False, **options):
    """The tokens that are written before the watch ends them."""
    watch, ids = Watch(chat, Request(QUESTION, 1, **options), thinking_open), []
    for token in chat.encode(text):
        ids.append(token)
        if watch(ids):
            break
    return watch, ids


def test_a_stop_ends_with_the_token_that_completes_it(checkpoint):
    chat, draw = checkpoint.chat, random.Random(0)
    for _ in range(100):
        text = "".join(draw.choices(["é", "答", "🤔", " the", "}", "\n", " 12"], k=20))
        stops = [text[at : at + draw.randint(1, 6)] for at in draw.sample(range(20), 2)]
        watch, ids = watched(chat, text, stop=stops)
        assert watch.found_stop and not any(stop in chat.decode(ids[:-1]) for stop in stops)
        assert watch.text(ids).startswith(chat.decode(ids[: watch.text_tokens(ids)]).rstrip("\ufffd"))
        assert len(chat.decode(ids[: watch.text_tokens(ids) + 1])) > len(watch.text(ids))
        assert text.startswith(watch.text(ids)) and not any(stop in watch.text(ids) for stop in stops)


@pytest.mark.parametrize(
    ("before", "thinking_open", "is_stopped"),
    [("<think>\n", False, True), ("", True, True), ("<think>Hm.</think>", False, False), ("", False, False)],
)
def test_a_loop_is_stopped_in_the_thinking_only(checkpoint, before, thinking_open, is_stopped, monkeypatch):
    chat, decoded, decode = checkpoint.chat, [], checkpoint.chat.decode
    monkeypatch.setattr(chat, "decode", lambda ids: decoded.append(len(ids)) or decode(ids))
    _, ids = watched(chat, before + LOOP, thinking_open, stop_loops=True)
    assert sum(decoded) < 5 * len(ids)
    assert len(decode(ids)) < 1000 if is_stopped else decode(ids) == before + LOOP


def test_a_sequence_that_is_stopped_leaves_the_batch(checkpoint):
    weights, rows = checkpoint.load(), []
    model = LocalModel(checkpoint, weights)
    (whole,) = model.generate([Request(QUESTION, 30, temperature=1)])
    stop = next(whole.text[at : at + 2] for at in range(8, 30) if whole.text[at : at + 2].isascii())
    weights.register_forward_hook(lambda _, __, output: rows.append(len(output.logits)))
    stopped, _ = model.generate([Request(QUESTION, 30, temperature=1, stop=[stop]), Request(QUESTION, 30)])
    assert (stopped.text, stopped.finish_reason) == (whole.text.partition(stop)[0], "stop")
    assert stopped.tokens < 30 and set(rows[stopped.tokens :]) == {1}


def test_a_stopped_loop_keeps_its_cap_and_is_billed_as_written(checkpoint):
    weights, (token, *_) = checkpoint.load(), checkpoint.chat.encode(" assistant")
    weights.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(token), 99)
    )
    requests = [Request(QUESTION, 450, prefix="<think>", stop_loops=watches) for watches in (True, False)]
    stopped, whole = LocalModel(checkpoint, weights).generate(requests)
    assert (stopped.finish_reason, stopped.max_tokens, whole.tokens) == ("length", 450, 450)
    assert stopped.cancelled and not whole.cancelled
    assert stopped.text == checkpoint.chat.decode([token] * stopped.tokens) and stopped.tokens < 450


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_the_log_probability_is_the_models_own_at_any_temperature(checkpoint, temperature):
    weights, chat, fed = checkpoint.load(), checkpoint.chat, []
    model, request = LocalModel(checkpoint, weights), Request(QUESTION, 7, temperature=temperature)
    hook = weights.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: fed.extend(ids[0][0].tolist())
    )
    assert model.generate([request])[0].logprob is None
    hook.remove()
    (done,) = model.generate([Request(QUESTION, 6, temperature=temperature, logprobs=True)])
    start = len(chat.prompt_ids(QUESTION))
    expected = weights(torch.tensor([fed])).logits[0, start - 1 : -1].log_softmax(-1)[range(6), fed[start:]]
    assert done.logprob == pytest.approx(expected.sum().item(), abs=1e-4)
