"""Evaluation: generate, grade, and save every output as it comes."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkshape.core.prompts import Prompt
from thinkshape.core.settings import Generation
from thinkshape.core.types import Completion, Method, Problem, Request, Verifier
from thinkshape.data.files import write_jsonl
from thinkshape.pipeline.records import Tally, graded_record
from thinkshape.progress import progress_bar
from thinkshape.runs.store import fingerprint

if TYPE_CHECKING:
    from thinkshape.backends.checkpoint import Checkpoint

DECODING = "standard"


@dataclass(frozen=True)
class Evaluation:
    problems: Sequence[Problem]
    prompt: Prompt
    settings: Generation
    seed: int
    method: Method | None
    verifier: Verifier | None

    def generation_inputs(self) -> dict[str, Any]:
        """All that decides the generated text, the model aside."""
        return {
            "problems": fingerprint(self.problems),
            "messages": fingerprint([self.prompt.messages(problem) for problem in self.problems]),
            "max_tokens": self.settings.max_tokens,
            "temperature": self.settings.temperature,
            "seed": self.seed if self.settings.temperature else None,
        }

    def run(self, checkpoint: "Checkpoint", label: str, out: Path, journal: Path) -> dict[str, Any]:
        """`journal` holds the completions until all are there, so that an interrupted job goes on."""
        completions = _read_journal(journal)
        if len(completions) < len(self.problems):
            self._generate(checkpoint, label, completions, journal)
        tally, records = Tally(), []
        for index, problem in enumerate(self.problems):
            records.append(graded_record(problem, completions[index], self.method, self.verifier))
            tally.add(records[-1])
        write_jsonl(out, records)
        journal.unlink()
        return tally.summary()

    def _generate(
        self, checkpoint: "Checkpoint", label: str, done: dict[int, Completion], journal: Path
    ) -> None:
        from thinkshape.backends.local import LocalModel

        waiting = [index for index in range(len(self.problems)) if index not in done]
        # Prompts of like length need less padding.
        waiting.sort(key=lambda index: -len(self.problems[index].question))
        cap = self.settings.max_tokens
        with progress_bar(label, len(self.problems) * cap, None, done=len(done) * cap) as bar:
            model = LocalModel(checkpoint, on_progress=bar.update)
            for start in range(0, len(waiting), self.settings.batch_size):
                batch = waiting[start : start + self.settings.batch_size]
                written = dict(zip(batch, model.generate([self._request(i) for i in batch]), strict=True))
                done |= written
                with journal.open("a", encoding="utf-8") as file:
                    # The line break comes first, to end a line that an interruption left unfinished.
                    file.write("\n" + json.dumps({index: asdict(each) for index, each in written.items()}))

    def _request(self, index: int) -> Request:
        return Request(
            self.prompt.messages(self.problems[index]),
            self.settings.max_tokens,
            temperature=self.settings.temperature,
            seed=int(fingerprint([self.seed, index])[:8], 16),
        )


def check_prompts_fit(
    checkpoint: "Checkpoint", problems: Sequence[Problem], prompt: Prompt, max_tokens: int, setting: str
) -> None:
    for problem in problems:
        checkpoint.check_fits(
            len(checkpoint.chat.prompt_ids(prompt.messages(problem))) + max_tokens,
            f"Problem {problem.id}, with {max_tokens:,} tokens to answer in,",
            f"Lower {setting}, or shorten or remove the problem.",
        )


def _read_journal(journal: Path) -> dict[int, Completion]:
    completions: dict[int, Completion] = {}
    for line in journal.read_text(encoding="utf-8").splitlines() if journal.exists() else []:
        try:
            batch = json.loads(line)
        except ValueError:
            continue  # That batch is generated again.
        completions |= {int(index): Completion(**fields) for index, fields in batch.items()}
    return completions
