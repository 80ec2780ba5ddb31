"""What a model teacher is asked for tags, and the shape of its reply."""

from thinkshape.core.types import Problem, Request
from thinkshape.methods.asking import Form, shown, teacher_request
from thinkshape.methods.diversity.teacher.sentences import openings

# Held to a list of choices, a small model may go on choosing until the cap.
CHARACTERS_PER_CHANGE = 500

_TASK = """\
List two things, copied word for word from the solution.
"changes": the first words of each sentence where the writer doubts or double-checks the work, or tries \
another method. Ordinary steps do not count. Give [] if the writer never does.
"answers": each value offered as the problem's final answer, never a result on the way, with short quotes \
that contain it.
Reply in JSON on one line:
{"changes":["Wait, ...","Alternatively, ..."],"answers":[{"value":"...","quotes":["..."]}]}"""


class Answer(Form):
    value: str
    quotes: list[str]


class Marks(Form):
    changes: list[str]
    answers: list[Answer]


def passage_request(problem: Problem, passage: str, position: int, count: int) -> Request:
    part = f"This is part {position + 1} of {count} of the solution. It may offer no answer.\n" * (count > 1)
    cap = 300 + len(passage) // 10
    schema = Marks.model_json_schema()
    # Small models paraphrase. Where the schema is enforced, they can only copy.
    if choices := list(openings(passage)):
        changes = schema["properties"]["changes"]
        changes["items"]["enum"], changes["maxItems"] = choices, 2 + len(passage) // CHARACTERS_PER_CHANGE
    return teacher_request("spans", problem.question, shown(passage), part + _TASK, schema, cap)
