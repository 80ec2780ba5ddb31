"""What a model teacher is asked for tags, and the shape of its reply."""

from thinkshape.core.types import Problem, Request
from thinkshape.methods.asking import Form, shown, teacher_request

_TASK = """\
Mark two things in the solution, with short quotes copied from it word for word.
"answers": each value that the writer offers as the final answer to the problem, never a result on the way. \
Most solutions offer only one. Quote each place that states it as the answer.
"changes": the first words of each sentence where the writer doubts the work, starts a check or tries \
another method. The next step of the same plan is not a change, so the list may be empty.
Reply in JSON on one line, like this example from another problem:
{"answers":[{"value":"47","quotes":["so she needs 47 tins","the answer is 47"]}],\
"changes":["Hold on, is that right","A different route would be"]}"""


class Answer(Form):
    value: str
    quotes: list[str]


class Marks(Form):
    answers: list[Answer]
    changes: list[str]


def passage_request(problem: Problem, passage: str, position: int, count: int) -> Request:
    part = f"This is part {position + 1} of {count} of the solution. It may offer no answer.\n" * (count > 1)
    cap = 300 + len(passage) // 10
    schema = Marks.model_json_schema()
    return teacher_request("spans", problem.question, shown(passage), part + _TASK, schema, cap)
