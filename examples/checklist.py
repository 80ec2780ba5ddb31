"""A method of one's own: thinking as a short checklist."""

import thinkshape as ts


class Checklist:
    instructions = "Think in a checklist inside <think></think>, one '- ' line a step."

    def __init__(self, max_steps: int = 6) -> None:
        self.max_steps = max_steps

    def annotate(self, problem: ts.Problem, teacher: object = None) -> str:
        steps = [line for line in (problem.trace or "").splitlines() if "=" in line]
        if not 1 <= len(steps) <= self.max_steps:
            raise ts.Rejected("too few or too many steps", f"{len(steps)} steps")
        checklist = "\n".join(f"- {step}" for step in steps)
        return f"<think>\n{checklist}\n</think>\n\\boxed{{{problem.answer}}}"

    def score(self, problem: ts.Problem, completion: str | ts.Completion) -> ts.Score:
        text = completion if isinstance(completion, str) else completion.text
        steps = sum(line.startswith("- ") for line in text.rpartition("</think>")[0].splitlines())
        return ts.Score(
            terms={
                "task": float(ts.grade(completion, problem.answer, problem.kind)),
                "shape": 0.2 * (1 <= steps <= self.max_steps),
            },
            metrics={"steps": steps},
        )
