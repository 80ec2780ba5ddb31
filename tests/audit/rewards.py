"""A user's own rewards: a sound one, and others that each have one flaw."""

import re

import thinkshape as ts


class Sound:
    instructions = "Think in numbered steps."

    def __init__(self, bonus=0.1):
        self.bonus = bonus

    def annotate(self, problem, teacher=None):
        steps = [f"Step {n}: {line}" for n, line in enumerate(problem.trace.splitlines(), 1)]
        return "<think>\n{}\n</think>\n\\boxed{{{}}}".format("\n".join(steps), problem.answer)

    def task(self, problem, completion):
        return ts.grade(completion, problem.answer, problem.kind)

    def extra(self, completion, thought):
        return bool(thought)

    def score(self, problem, completion):
        thought = completion.text.rpartition("</think>")[0].removeprefix("<think>").strip()
        return ts.Score(
            {
                "task": self.task(problem, completion),
                "extra": self.bonus * self.extra(completion, thought),
                "words": -1e-5 * len(completion.text.split()),
            }
        )


class PerLine(Sound):
    def extra(self, completion, thought):
        return len(thought.splitlines())


class PerDistinctStep(Sound):
    def extra(self, completion, thought):
        return len(set(re.findall(r"^Step \d+: (.*)", thought, re.M)))


class PerToken(Sound):
    def extra(self, completion, thought):
        return 10 * completion.tokens / completion.max_tokens


class PerEquation(Sound):
    def extra(self, completion, thought):
        return len(set(re.findall(r"\d+ . \d+ = \d+", thought)))


class PerBox(Sound):
    def extra(self, completion, thought):
        return bool(thought) + completion.text.count("\\boxed")


class ForChecking(Sound):
    def extra(self, completion, thought):
        return bool(thought) + ("verify" in completion.text.rpartition("</think>")[2])


class ForNotThinking(Sound):
    def extra(self, completion, thought):
        return 0


class BoxAnywhere(Sound):
    def task(self, problem, completion):
        return f"\\boxed{{{problem.answer}}}" in completion.text


class AnyBoxOfTheReply(Sound):
    def task(self, problem, completion):
        return f"\\boxed{{{problem.answer}}}" in completion.text.partition("</think>")[2]


class ForCutOffThinking(Sound):
    def task(self, problem, completion):
        return ts.grade(completion.text.replace("<think>", ""), problem.answer)


class ShapeOverTask(Sound):
    def extra(self, completion, thought):
        return 20 * ("\nStep 2:" in thought)


class NoScore(Sound):
    def score(self, problem, completion):
        return 1.0


class SaysDone:
    def verify(self, problem, reply):
        return reply.endswith("Done.")
