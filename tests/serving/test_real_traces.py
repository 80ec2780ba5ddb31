"""Real loops and real finished traces, replayed through the proxy."""

from fake_server import TOKEN, Stream
from proxy import proxy_for
from support import public_file, read_jsonl

# Several tokens a chunk keep the test quick.
PIECE = 200


def replayed(thoughts, reply, reason):
    deltas = [
        {field: text[start : start + PIECE]}
        for field, text in (("reasoning_content", thoughts), ("content", reply))
        for start in range(0, len(text), PIECE)
    ]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": reason}]
    return [{"choices": [choice]} for choice in choices]


def test_the_loops_are_cancelled_and_answered(fake_server):
    rows = read_jsonl(public_file("traces/overflow_loops.jsonl.gz"))
    billed = 0
    with proxy_for(fake_server.url) as proxy:
        for row in rows:
            # It never ends, so that the proxy has to hang up however far the server has run ahead.
            thoughts = row["response"]
            fake_server.faults.append(Stream([*replayed(thoughts, "", None), "stall"]))
            answer = proxy.post().json()
            assert answer["choices"][0]["message"]["content"] == "The answer is \\boxed{4}."
            billed += answer["usage"]["completion_tokens"]
    assert sum(stream.cancelled for stream in fake_server.settled()) == len(rows) == 62
    assert billed < 0.3 * sum(len(TOKEN.findall(row["response"])) for row in rows)


def test_finished_traces_pass_unchanged(fake_server):
    rows, unchanged = read_jsonl(public_file("traces/math_gsm8k_traces.jsonl.gz")), 0
    with proxy_for(fake_server.url) as proxy:
        for row in rows:
            thoughts, _, reply = row["response"].partition("</think>")
            fake_server.faults.append(Stream(replayed(thoughts, reply, "stop")))
            message = proxy.post().json()["choices"][0]["message"]
            unchanged += (message["reasoning_content"], message["content"]) == (thoughts, reply)
    assert len(rows) == 216 and unchanged >= 215
