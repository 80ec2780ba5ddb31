"""What a comparison keeps of a problem: a few numbers over all its samples."""

from dataclasses import dataclass


@dataclass(slots=True)
class Outcome:
    """All samples of one problem. `question` has its spacing evened out; `causes` are of the wrong ones."""

    id: str
    question: str
    answer: str
    tokens: int
    prompt_tokens: int | None
    causes: list[str]
    samples: int = 1

    @property
    def share(self) -> float:
        return (self.samples - len(self.causes)) / self.samples

    @property
    def mean_tokens(self) -> float:
        return self.tokens / self.samples

    def absorb(self, other: "Outcome") -> None:
        self.samples += other.samples
        self.tokens += other.tokens
        prompts = self.prompt_tokens, other.prompt_tokens
        self.prompt_tokens = None if prompts[0] is None or prompts[1] is None else prompts[0] + prompts[1]
        self.causes += other.causes


def by_problem(samples: list[Outcome], by_id: bool) -> list[Outcome]:
    """Samples of one problem may each have an id of their own, and must not count as several problems."""
    problems: dict[tuple[str, str], Outcome] = {}
    for sample in samples:
        key = ("", sample.id) if by_id or not sample.question else (sample.question, sample.answer)
        if problems.setdefault(key, sample) is not sample:
            problems[key].absorb(sample)
    return list(problems.values())
