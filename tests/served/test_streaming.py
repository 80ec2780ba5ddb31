"""Stops, log-probabilities, and the watch on loops."""

import pytest
from fake_server import TOKEN, Stream, ask

from thinkshape.core import thinking
from thinkshape.core.errors import UserError
from thinkshape.core.formats import FORMATS
from thinkshape.core.loops import is_looping
from thinkshape.core.settings import Server
from thinkshape.models.served import ServedModel

LOOP = "Let me check that again, as it may be wrong. " * 400
CAP = 9000


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def served(server, **settings):
    return ServedModel(server.url, Server(**settings))


def assert_stopped(completion, server):
    parts = thinking.split(completion.text, completion.thinking_open)
    assert parts.reply is None and is_looping(completion.text) and len(parts.thinking) < 1000
    assert (completion.finish_reason, completion.max_tokens, completion.cancelled) == ("length", CAP, True)
    assert abs(completion.tokens - len(TOKEN.findall(parts.thinking))) <= 3 and completion.prompt_tokens
    assert server.settled()[-1].cancelled


@pytest.mark.parametrize("kind", ["llama.cpp", "vllm", "hosted"])
@pytest.mark.parametrize("parses", [True, False])
def test_a_loop_in_the_thinking_is_cancelled(fake_server, kind, parses):
    fake_server.kind, fake_server.parses_thinking, fake_server.pace = kind, parses, 0.0002
    fake_server.reply = lambda body: f"<think>\n{LOOP}"
    assert_stopped(ask(served(fake_server), CAP, stop_loops=True), fake_server)


@pytest.mark.parametrize("name", FORMATS)
def test_thinking_is_watched_between_any_family_s_markers_and_the_reply_is_not(fake_server, name):
    family, model = FORMATS[name], served(fake_server)
    fake_server.parses_thinking, fake_server.pace = False, 0.0002
    fake_server.reply = lambda body: family.open + LOOP
    assert_stopped(ask(model, CAP, stop_loops=True), fake_server)
    fake_server.pace = 0
    fake_server.reply = lambda body: f"{family.open}Hm.{family.close}{family.reply_open}{LOOP[:2250]}"
    assert thinking.split(ask(model, CAP, stop_loops=True).text).reply == LOOP[:2250].strip()


@pytest.mark.parametrize("prefix", ["", "Well,"])
def test_text_with_no_tag_is_watched_only_if_the_prompt_opened_the_thinking(fake_server, prefix):
    fake_server.parses_thinking, fake_server.reply = False, lambda body: LOOP
    assert ask(served(fake_server), CAP, prefix=prefix, stop_loops=True).text == LOOP
    fake_server.opens_thinking, fake_server.pace = True, 0.0002
    assert_stopped(ask(served(fake_server), CAP, prefix=prefix, stop_loops=True), fake_server)


@pytest.mark.parametrize(
    ("how", "name"), [("ignores", "stream"), ("refuses", "stream"), ("refuses", "stream_options"), ("", "")]
)
def test_a_streamed_answer_is_the_whole_one(fake_server, how, name):
    fake_server.reply = lambda body: "<think>\nTwo and two.\n</think>\nIt is\r\n4."
    whole = ask(served(fake_server))
    getattr(fake_server, how, set()).add(name)
    streamed = ask(served(fake_server), stop_loops=True)
    assert streamed == whole or (name == "stream_options" and streamed.text == whole.text)


def test_streamed_tool_calls_and_parts_are_put_together(fake_server):
    def call(index, **function):
        return chunk(tool_calls=[{"index": index, "function": function}])

    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    events = [chunk(content=[thought]), chunk(content=[thought]), chunk(content="O"), chunk(content="K")]
    events += [call(0, name="f", arguments='{"a"'), call(1, name="g"), call(0, name="", arguments=": 1}")]
    fake_server.faults.append(Stream([*events, chunk("tool_calls")]))
    assert ask(served(fake_server), stop_loops=True).text == thinking.join(
        "HmHm", 'OK\n{"name": "f", "arguments": {"a": 1}}\n{"name": "g", "arguments": {}}'
    )


@pytest.mark.parametrize(
    "ending",
    [
        [],
        [{"error": {"message": "No memory"}}, b"data: [DONE]\n\n"],
        [chunk("abort")],
        [b"data: {\n\n"],
        ["stall"],
    ],
)
def test_a_stream_that_breaks_off_is_a_fault(fake_server, ending):
    fake_server.faults += [Stream([chunk(content="Half a"), *ending]) for _ in range(2)]
    with pytest.raises(UserError, match=r"breaking them off|no answer"):
        ask(served(fake_server, retries=0, timeout=0.3), stop_loops=True)
    assert ask(served(fake_server, retries=1, timeout=0.3), stop_loops=True).text.startswith("The answer")


@pytest.mark.parametrize("kind", ["llama.cpp", "vllm", "sglang"])
@pytest.mark.parametrize("fields", [{}, {"prefix": "So"}, {"prefix": "So", "stop": ["{"]}])
def test_log_probabilities_are_summed(fake_server, kind, fields):
    fake_server.kind, model = kind, served(fake_server)
    assert model.can_continue() and ask(model, **fields).logprob is None
    assert ask(model, logprobs=True, **fields).logprob == pytest.approx(-0.03 if "stop" in fields else -0.04)


@pytest.mark.parametrize("how", ["refuses", "ignores"])
def test_a_server_without_stops_or_log_probabilities_still_answers(fake_server, how):
    fake_server.kind, model = "hosted", served(fake_server)
    getattr(fake_server, how).update({"stop", "logprobs"})
    completion = ask(model, stop=["4", " is"], logprobs=True)
    assert (completion.text, completion.tokens, completion.logprob) == ("The answer", 4, None)
    assert not model.can_continue()
