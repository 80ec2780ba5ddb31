"""What the model is told. SFT, rollouts and evaluation all get their messages here."""

from dataclasses import dataclass

from thinkshape.core.types import Message, Problem

ANSWER_FORMATS = {
    "math": "Put the answer in \\boxed{}.",
    "choice": "Put the letter of the right option in \\boxed{}.",
}


def boxed_reply(answer: str) -> str:
    """A reply in the format that the prompt asks for."""
    return f"The answer is \\boxed{{{answer}}}."


@dataclass(frozen=True)
class Prompt:
    """A method's instructions, and an answer format if it is not the one of the problem's kind."""

    instructions: str = ""
    answer_format: str | None = None

    def messages(self, problem: Problem) -> list[Message]:
        answer_format = ANSWER_FORMATS[problem.kind] if self.answer_format is None else self.answer_format
        system = f"{self.instructions} {answer_format}".strip()
        question = {"role": "user", "content": problem.question}
        return [{"role": "system", "content": system}, question] if system else [question]
