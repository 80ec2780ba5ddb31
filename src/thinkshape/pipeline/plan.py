"""From a recipe to its stages. All that can be checked without loading weights is checked here."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkshape.core.errors import UserError
from thinkshape.core.settings import Grpo, Sft
from thinkshape.core.types import Completion, Problem, Score
from thinkshape.methods.plugins import code_fingerprint
from thinkshape.methods.registry import BUILT_IN, make_method, make_verifier, prompt_for
from thinkshape.pipeline.annotate import annotate, describe_yield, rejected_path
from thinkshape.pipeline.engines import open_checkpoint
from thinkshape.pipeline.evaluate import Evaluation, check_prompts_fit
from thinkshape.pipeline.grpo import run_grpo
from thinkshape.pipeline.model_card import read_card, trained_prompt, write_card
from thinkshape.pipeline.sft import run_sft
from thinkshape.pipeline.sources import benchmark_name, load_source
from thinkshape.progress import note
from thinkshape.runs.recipe import Component, Evaluate, Recipe
from thinkshape.runs.store import Stage, Store, Summary, fingerprint

if TYPE_CHECKING:
    from thinkshape.backends.checkpoint import Checkpoint

ROWS = "rows.jsonl"
OUTPUTS = "outputs.jsonl"


class Plan:
    def __init__(self, recipe: Recipe, store: Store) -> None:
        self._recipe, self._store = recipe, store
        verifier, data = recipe.verifier, recipe.data
        self._verifier = make_verifier(verifier.name, verifier.options) if verifier else None
        self._method = make_method(recipe.method.name, recipe.method.options, self._verifier)
        self._prompt = prompt_for(self._method, self._verifier)
        self._method_inputs = _identity(recipe.method, self._method)
        self._verifier_inputs = _identity(verifier, self._verifier) if verifier else None

        # Files come before the model, whose libraries take seconds to import.
        needs_train = recipe.sft or (recipe.grpo and not data.grpo)
        train = load_source(data.train, "train", self._verifier) if data.train and needs_train else []
        rollouts = load_source(data.grpo, "train", self._verifier) if data.grpo and recipe.grpo else train
        benchmarks = self._load_benchmarks() if recipe.evaluate else {}
        self._check_score([*train, *rollouts, *(problems[0] for problems in benchmarks.values())][0])
        _note_overlap([*train, *rollouts], benchmarks)
        self._base = open_checkpoint(recipe.model, recipe.precision, recipe.trust_remote_code)
        if Path(self._base.name).resolve().is_relative_to((store.root / "model").resolve()):
            raise UserError(
                f"`model` is this run's own result, {store.root / 'model'}, which the run would replace. "
                "Choose another folder with --out."
            )

        self.stages: list[Stage] = []
        self.trained: dict[str, Stage] = {}
        self.evaluations: dict[tuple[str, str], Stage] = {}
        if recipe.sft:
            self._add_sft(recipe.sft, self._add_annotate(train))
        if recipe.grpo:
            self._add_grpo(recipe.grpo, rollouts)
        if recipe.evaluate:
            for benchmark, problems in benchmarks.items():
                for model in ("base", *self.trained):
                    if model in recipe.evaluate.models:
                        self._add_evaluation(recipe.evaluate, model, benchmark, problems)

    def _load_benchmarks(self) -> dict[str, list[Problem]]:
        benchmarks = {}
        for source in self._recipe.data.test:
            if (name := benchmark_name(source)) in benchmarks:
                raise UserError(f"Two sources in `data.test` are called {name!r}. Give each a `name`.")
            benchmarks[name] = load_source(source, "test", self._verifier)
        return benchmarks

    def _check_score(self, problem: Problem) -> None:
        score: object = self._method.score(problem, Completion("", tokens=0, max_tokens=1))
        if not isinstance(score, Score):
            raise UserError(
                f"{type(self._method).__name__}.score returned {type(score).__name__}. "
                'Return a thinkshape.Score, such as Score({"task": 1.0}).'
            )

    def _add_annotate(self, problems: Sequence[Problem]) -> Stage:
        def work(folder: Path) -> Summary:
            summary = annotate(problems, self._method, self._verifier, folder / ROWS)
            if not summary["kept"]:
                raise UserError(
                    f"There is nothing to train on: annotation {describe_yield(summary)}. See "
                    f"{rejected_path(folder / ROWS)}. Give `data.train` worked solutions, or leave out `sft`."
                )
            return summary

        name = self._recipe.method.name
        inputs = {
            "problems": fingerprint(problems),
            # A built-in method's options set its reward, which the rows do not depend on.
            "method": name if name in BUILT_IN else self._method_inputs,
            "verifier": self._verifier_inputs,
            "teacher": self._recipe.teacher,
            "messages": fingerprint([self._prompt.messages(problem) for problem in problems]),
        }
        self.stages.append(Stage("annotate", "annotate", inputs, work))
        return self.stages[-1]

    def _add_sft(self, settings: Sft, annotated: Stage) -> None:
        from thinkshape.backends.sft import sft_config

        seed, rows = self._recipe.seed, self._store.folder(annotated) / ROWS
        sft_config(settings, self._base, self._store.root, seed)
        inputs = {"rows": annotated.name, "settings": settings.effective()}
        self._add_training("sft", inputs, lambda start, folder: run_sft(start, rows, settings, folder, seed))

    def _add_grpo(self, settings: Grpo, problems: Sequence[Problem]) -> None:
        from thinkshape.backends.grpo import grpo_config

        seed, method, prompt = self._recipe.seed, self._method, self._prompt
        grpo_config(settings, self._base, self._store.root, seed)
        check_prompts_fit(self._base, problems, prompt, settings.max_tokens, "`grpo.max_tokens`")
        if len(problems) < settings.prompts_per_step:
            raise UserError(
                f"`grpo.prompts_per_step` is {settings.prompts_per_step}, but there are only "
                f"{len(problems)} problems. Lower it, or add problems."
            )
        inputs = {
            "problems": fingerprint(problems),
            "messages": fingerprint([prompt.messages(problem) for problem in problems]),
            "method": self._method_inputs,
            "verifier": self._verifier_inputs,
            "settings": settings.effective(),
        }
        self._add_training(
            "grpo",
            inputs,
            lambda start, folder: run_grpo(start, problems, method, prompt, settings, folder, seed),
        )

    def _add_training(
        self, kind: str, inputs: dict[str, Any], train: Callable[["Checkpoint", Path], Summary]
    ) -> None:
        start = ["base", *self.trained][-1]
        verifier = type(self._verifier).__name__ if self._verifier else None
        method = self._recipe.method.name.rpartition(":")[2]

        def work(folder: Path) -> Summary:
            summary = train(self._checkpoint(start), folder)
            write_card(folder / "model", self._base.chat, self._prompt, method, verifier)
            return summary

        inputs |= {"seed": self._recipe.seed, **self._model_inputs(start)}
        self.trained[kind] = Stage(kind, kind, inputs, work)
        self.stages.append(self.trained[kind])

    def _add_evaluation(
        self, settings: Evaluate, model: str, benchmark: str, problems: Sequence[Problem]
    ) -> None:
        # The base model is measured as it is used today, without instructions that it never learnt.
        method = None if model == "base" else self._method
        prompt = (
            self._prompt
            if method
            else trained_prompt(read_card(self._base)) or prompt_for(None, self._verifier)
        )
        check_prompts_fit(self._base, problems, prompt, settings.max_tokens, "`evaluate.max_tokens`")
        evaluation = Evaluation(problems, prompt, settings, self._recipe.seed, method, self._verifier)
        label = f"evaluate {model} on {benchmark}"

        def work(folder: Path) -> Summary:
            return evaluation.run(
                self._checkpoint(model), label, folder / OUTPUTS, folder / "unfinished.jsonl"
            )

        inputs = evaluation.generation_inputs() | self._model_inputs(model)
        inputs |= {"method": self._method_inputs if method else None, "verifier": self._verifier_inputs}
        self.evaluations[model, benchmark] = Stage("evaluate", label, inputs, work)
        self.stages.append(self.evaluations[model, benchmark])

    def _model_inputs(self, model: str) -> dict[str, str]:
        identity = self._base.fingerprint if model == "base" else self.trained[model].name
        return {"model": identity, "precision": self._recipe.precision}

    def _checkpoint(self, model: str) -> "Checkpoint":
        if model == "base":
            return self._base
        folder = self._store.folder(self.trained[model]) / "model"
        return open_checkpoint(folder, self._recipe.precision, self._recipe.trust_remote_code)


def _note_overlap(training: Sequence[Problem], benchmarks: dict[str, list[Problem]]) -> None:
    seen = {problem.question for problem in training}
    for name, problems in benchmarks.items():
        if shared := sum(problem.question in seen for problem in problems):
            note(
                f"Warning: {shared:,} of the {len(problems):,} problems of {name} are also training problems."
            )


def _identity(component: Component, instance: object) -> dict[str, Any]:
    name = component.name if component.name in BUILT_IN else code_fingerprint(instance)
    return {"name": name, "options": component.options}
