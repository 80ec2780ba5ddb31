from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import public_file, read_jsonl

from thinkshape.core import thinking
from thinkshape.core.errors import UserError
from thinkshape.core.types import Completion
from thinkshape.data.files import write_jsonl
from thinkshape.data.outputs import read_outputs
from thinkshape.tasks.base import Problem

counts = st.none() | st.integers(0, 10**6)
completions = st.builds(
    Completion, st.text(), counts, counts, counts, counts, st.sampled_from(["stop", "length"]), st.booleans()
)
problems = st.builds(
    Problem,
    question=st.text().map(str.strip),
    answer=st.sampled_from(["", "0", "025", "B", "\\frac{1}{2}"]),
    id=st.sampled_from(["0", "test/7.json"]),
    kind=st.sampled_from(["math", "choice"]),
    trace=st.none() | st.text().filter(str.strip),
)


@given(st.lists(st.tuples(problems, completions), min_size=1, max_size=3))
def test_evaluation_records_come_back_as_they_were(tmp_path_factory, pairs):
    results = {"correct": True, "given": "1", "timed_out": False, "reward": 1.0, "terms": {}, "metrics": {}}
    records = [{**asdict(problem), **asdict(completion), **results} for problem, completion in pairs]
    for record in records:
        record["completion"] = record.pop("text")
        del record["meta"], record["logprob"], record["cancelled"]
    path = tmp_path_factory.getbasetemp() / "records.jsonl"
    write_jsonl(path, records)
    assert list(read_outputs(path)) == pairs


@pytest.mark.parametrize(
    ("row", "completion"),
    [
        ({"output": ""}, Completion("")),
        ({"output": None}, Completion("", finish_reason="error")),
        ({"response": "R", "response_tokens": "1,200", "prompt_tokens": "n/a"}, Completion("R", 1200)),
        ({"response": "R", "tokens": "1.2E+03", "thinking_tokens": 7.0}, Completion("R", 1200, 7)),
        ({"response": "R", "tokens": [5, 6]}, Completion("R", 2)),
        ({"response": "R", "usage": {"completion_tokens": 9}}, Completion("R", 9)),
        ({"response": "R", "stop_reason": "MAX_TOKENS"}, Completion("R", finish_reason="length")),
        ({"response": "R", "tokens": 8, "max_tokens": 8}, Completion("R", 8, None, None, 8, "length")),
        ({"response": "R", "thinking_open": "FALSE"}, Completion("R")),
        ({"response": "R", "reasoning_content": "T"}, Completion("<think>\nT\n</think>\nR")),
        ({"messages": [{"role": "assistant", "content": None, "reasoning": "T"}]}, Completion("<think>\nT")),
    ],
)
def test_usual_layouts(saved, row, completion):
    assert [found for _, found in read_outputs(saved([row]))] == [completion]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Q?", "text": "R"}, "no completion column. The columns are: 'question', 'text'"),
        ({"messages": [{"role": "user", "content": "Q?"}]}, "no assistant turn"),
        ({"response": ["R", "S"]}, "the completion holds 2 values"),
        ({"response": "R", "tokens": "1.000"}, "tokens is '1.000'"),
        ({"response": "R", "tokens": -1}, "tokens is '-1'"),
        ({"response": "R", "thinking_open": "maybe"}, "true or false"),
    ],
)
def test_a_bad_row_is_named(saved, row, message):
    with pytest.raises(UserError, match=f"rows.jsonl, line 1: .*{message}"):
        list(read_outputs(saved([row])))


@pytest.mark.parametrize(
    "usage",
    [
        {"usage": {"completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 7}}},
        {"usage": {"output_tokens": 9, "output_tokens_details": {"reasoning_tokens": 7}}},
        {"usage": "{'completion_tokens': 9, 'reasoning_tokens': 7}"},
        {"completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 7}},
        {"usage.completion_tokens": 9, "usage.completion_tokens_details.reasoning_tokens": 7},
    ],
)
def test_hidden_thinking_is_counted_from_a_servers_usage(saved, usage):
    assert [found for _, found in read_outputs(saved([{"response": "R"} | usage]))] == [Completion("R", 9, 7)]


def test_an_output_never_supplies_its_own_answer(saved):
    rows = [
        {"messages": [{"role": "assistant", "content": "\\boxed{1}"}]},
        {"response": "\\boxed{1}", "solution": "\\boxed{2}"},
    ]
    assert [problem.answer for problem, _ in read_outputs(saved(rows))] == ["", "2"]


def test_an_empty_completion_is_a_row_in_a_one_column_file(saved):
    path = saved('response\nR\n""\n\nS\n', "rows.csv")
    assert [completion.text for _, completion in read_outputs(path)] == ["R", "", "S"]


def test_arguments_override_columns(saved):
    path = saved([{"run": {"text": "R"}, "kind": "math", "thinking_open": True}])
    ((problem, completion),) = read_outputs(
        path, columns={"completion": "run.text"}, kind="choice", thinking_open=False
    )
    assert (problem.kind, completion) == ("choice", Completion("R"))


def test_each_answer_chooses_its_kind(saved):
    path = saved([{"response": "R", "answer": answer} for answer in ("A", None, "3")])
    assert [problem.kind for problem, _ in read_outputs(path)] == ["choice", "text", "math"]


def test_rows_come_before_the_file_is_read_to_its_end(saved):
    outputs = read_outputs(saved('{"response": "R", "answer": 1}\nbroken'))
    assert next(outputs)[1].text == "R"
    with pytest.raises(UserError, match="line 2"):
        next(outputs)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UserError, match="There is no file"):
        list(read_outputs(tmp_path / "absent.jsonl"))
    with pytest.raises(UserError, match="is a folder"):
        list(read_outputs(tmp_path))


@pytest.mark.parametrize(
    "name",
    [
        "graded/ifeval_gpt4_responses.jsonl",
        "graded/math500_rl7b_outputs.jsonl.gz",
        "graded/math_qwen25_samples.jsonl.gz",
        "traces/aime2024_r1_traces.jsonl",
        "traces/disco_tagged_sft.jsonl",
        "traces/math_gsm8k_traces.jsonl.gz",
        "traces/overflow_loops.jsonl.gz",
    ],
)
def test_public_outputs_are_read_verbatim(name):
    path = public_file(name)
    found = [
        (problem.answer, each.text, each.tokens, each.finish_reason) for problem, each in read_outputs(path)
    ]
    assert found == [
        (
            row.get("answer") or "",
            row["response"],
            row.get("response_tokens"),
            row.get("finish_reason", "stop"),
        )
        for row in read_jsonl(path)
    ]


@pytest.mark.parametrize("reason", ["content_filter", "content_filter: RECITATION", "SAFETY", "refusal"])
def test_a_reply_stopped_by_a_content_policy_counts_as_empty(saved, reason):
    row = {"completion": "<think>Two and two.</think>It is \\boxed{4}", "finish_reason": reason}
    [(_, completion)] = read_outputs(saved([row]))
    assert thinking.split(completion.text) == thinking.Parts("Two and two.It is \\boxed{4}", "", closed=True)
    assert completion.finish_reason == "content_filter"
