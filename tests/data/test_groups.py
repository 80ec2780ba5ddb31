import pytest

from thinkshape.core.errors import UserError
from thinkshape.core.types import Completion
from thinkshape.data.joining import joined_outputs
from thinkshape.data.outputs import read_outputs
from thinkshape.data.problems import load_problems
from thinkshape.runs.records import Output, Tally


def rows(*extras):
    return [
        {"question": f"{n} + 0?", "answer": n, "completion": str(n)} | each for n, each in enumerate(extras)
    ]


def groups(path, by):
    found = [problem.group for problem, _ in read_outputs(path, by=by)]
    assert found == [problem.group for problem in load_problems(path, by=by)]
    return found


def test_values_as_users_type_them(saved):
    values = ["Billing", " billing ", "NA", "", None, 3, 3.0, "3", True, "TRUE", 0, False, ["b", "A"], []]
    path = saved(rows({}, *({"Team Name": value} for value in values)))
    assert groups(path, "team_name") == [
        *("(none)", "billing", "billing", "na", "(none)", "(none)", "3", "3", "3"),
        *("true", "true", "0", "false", "a, b", "(none)"),
    ]


def test_nested_columns_and_the_kind(saved):
    path = saved(rows({"metadata": {"team": "a"}}, {"metadata": '{"team": "b"}', "answer": "Paris"}))
    assert groups(path, "metadata.team") == ["a", "b"]
    assert groups(path, "kind") == ["math", "text"]
    assert groups(saved(rows({"kind": "refund"})), "kind") == ["refund"]
    assert {each.group for each in load_problems("generated", limit=30, by="distractor")} == {"true", "false"}


def test_a_logged_requests_own_metadata(saved):
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "metadata": {"team": "A"}}
    response = {"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}
    path = saved([{"request": request, "response": response, "answer": "Hello"}])
    assert groups(path, "metadata.team") == groups(path, "request.metadata.team") == ["a"]


@pytest.mark.parametrize("by", ["teem", "metadata"])
def test_a_wrong_column_lists_the_others(saved, by):
    path = saved(rows({"metadata": {"team": "a"}}))
    for read in (read_outputs, load_problems):
        with pytest.raises(UserError, match=r"The columns are: .*'metadata.team'"):
            list(read(path, by=by))


def test_the_column_may_be_the_sources(saved):
    problems = load_problems(saved(rows({"level": 1}, {"level": 2}), "source.jsonl"))
    found = joined_outputs(saved(rows({}, {})), problems, "source", by="level")
    assert [problem.group for problem, _ in found] == ["1", "2"]


def test_records_keep_the_group_and_the_bill(saved):
    (problem,) = load_problems(saved(rows({"metadata": {"team": "A"}})), by="metadata.team")
    records = [Output(problem, Completion("0", prompt_tokens=30, calls=calls)).to_json() for calls in (1, 4)]
    assert Output.from_json(records[1]).problem.group == "a"
    assert {"calls", "logprob"}.isdisjoint(records[0])
    path, tally = saved(records), Tally()
    assert groups(path, "group") == groups(path, "metadata.team") == ["a", "a"]
    for output in read_outputs(path):
        assert output[0].group == "a"
        tally.add(Output(*output))
    assert (tally.totals().calls, tally.totals().prompt_tokens) == (2.5, 30)


def test_a_users_own_column_of_calls_is_no_bill(saved):
    ((problem, completion),) = read_outputs(saved(rows({"calls": 7})))
    assert (completion.calls, problem.meta["calls"]) == (1, 7)
