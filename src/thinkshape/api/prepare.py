"""`init`, `annotate` and `export`: a recipe, training rows, or a whole bundle for a cluster."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from thinkshape.api import Settings, check_output, chosen_verifier, server_settings
from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.data.named_sets import local_copies
from thinkshape.methods import make_method
from thinkshape.models.budget import Budget
from thinkshape.models.engines import Engines
from thinkshape.models.saved_calls import SavedCalls
from thinkshape.runs.loading import RecipeSource, builtin_recipes
from thinkshape.runs.recipe import RULES, OtherModel, Source, Teacher, Traces
from thinkshape.runs.sources import load_source
from thinkshape.runs.verifiers import judge_usage
from thinkshape.stages.annotate import Teachers, beside, rejected_path
from thinkshape.tasks.prompts import with_system
from thinkshape.verl.export import Exported, export_to_verl
from thinkshape.verl.overrides import Cluster

TRACES = Traces()


def init(name: str, out: Path | None = None) -> Path:
    """Writes a built-in recipe to a new file."""
    recipes, out = builtin_recipes(), out or Path(f"{name}.yaml")
    if name not in recipes:
        raise UserError(f"There is no built-in recipe {name!r}.{did_you_mean(name, recipes)}")
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(recipes[name])
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another file with --out.") from None
    return out


def annotate(
    file: str,
    method: str,
    out: Path,
    *,
    overrides: Settings | None = None,
    teacher: str = RULES,
    edge_teacher: str | None = None,
    teacher_max_tokens: int | None = None,
    teacher_thinking: bool = False,
    traces_from: str | None = None,
    samples: int = TRACES.samples,
    max_tokens: int = TRACES.max_tokens,
    temperature: float = TRACES.temperature,
    seed: int = 0,
    verifier: str | None = None,
    judge: str | None = None,
    judge_server: Settings | None = None,
    column: Settings | None = None,
    kind: str | None = None,
    system: str | None = None,
    markers: tuple[str, str] | None = None,
    split: str | None = None,
    config: str | None = None,
    limit: int | None = None,
    data_folder: Path | None = None,
    batch_size: int = TRACES.batch_size,
    precision: str = "auto",
    trust_remote_code: bool = False,
    vllm: bool | None = None,
    concurrency: int | None = None,
    server: Settings | None = None,
    edge_server: Settings | None = None,
    traces_server: Settings | None = None,
    token_budget: int | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Writes checked training rows, and counts them. The counts have `stopped` if the budget ran out."""
    for written in (out, rejected_path(out), beside(out, "calls"), beside(out, "traces")):
        check_output(written, file, *local_copies(file, data_folder))
    checker = chosen_verifier(verifier, judge, judge_server, dry_run)
    folder = str(data_folder) if data_folder else None
    part = {"split": split, "config": config, "limit": limit, "folder": folder}
    source = Source.model_validate({"source": file, "columns": column or {}, "kind": kind} | part)
    can_sample = bool(traces_from) or teacher != RULES
    problems = with_system(
        load_source(source, "train", checker, may_be_bare=can_sample, markers=markers), system
    )
    shared_server = server_settings(server, concurrency)
    engines = Engines(precision, trust_remote_code, shared_server, markers=markers).on_every_gpu(vllm)
    for_edges, for_traces = (
        server_settings(own, concurrency) if own else None for own in (edge_server, traces_server)
    )
    edges = OtherModel(model=edge_teacher, batch_size=batch_size, server=for_edges) if edge_teacher else None
    rewriter = Teacher(
        model=teacher,
        edges=edges,
        max_tokens=teacher_max_tokens,
        thinking=teacher_thinking,
        batch_size=batch_size,
    )
    traces = Traces(
        model=traces_from,
        server=for_traces,
        samples=samples,
        max_tokens=max_tokens,
        temperature=temperature,
        batch_size=batch_size,
    )
    budget = Budget(token_budget)
    teachers = Teachers(engines, SavedCalls(beside(out, "calls")), budget)
    annotation = teachers.annotation(
        problems, make_method(method, overrides or {}, checker), checker, rewriter, traces, seed
    )
    if dry_run:
        return {"read": len(problems)} | asdict(annotation.estimate(problems))
    counts = annotation.run(problems, out)
    paid = {"usage": annotation.calls_models and budget.usage(), "judge_usage": judge_usage(checker)}
    return counts | {key: usage for key, usage in paid.items() if usage}


def export(
    recipe: RecipeSource,
    out: Path,
    *,
    overrides: Settings | None = None,
    variant: str | None = None,
    nodes: int = 1,
    gpus: int = 8,
    run: Path | None = None,
) -> Exported:
    """Writes a folder that trains the recipe on verl. It uses and adds to the saved calls of `run`."""
    return export_to_verl(recipe, out, Cluster(nodes, gpus), overrides, variant, run)
