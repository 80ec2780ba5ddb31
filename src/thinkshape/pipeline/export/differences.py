"""What a recipe asks for that the bundle does otherwise, or not at all."""

from collections.abc import Iterator

from thinkshape.core.settings import Grpo, Training, Validation
from thinkshape.pipeline.export.data import filter_needs_sft
from thinkshape.pipeline.export.overrides import CHECKPOINTING, SAVES, TRACKERS
from thinkshape.pipeline.export.scale import Cluster
from thinkshape.runs.recipe import Recipe


def differences(asked: Recipe, fitted: Recipe, cluster: Cluster) -> list[str]:
    found = []
    for stage, size in (("sft", "batch_size"), ("grpo", "prompts_per_step")):
        if settings := getattr(asked, stage):
            before, after = getattr(settings, size), getattr(getattr(fitted, stage), size)
            if before != after:
                found.append(
                    f"`{stage}.{size}` is raised from {before} to {after}, "
                    f"so that each of {cluster.size} GPUs gets the same number of sequences."
                )
            found += _of_stage(stage, settings)
    return [*found, *_of_selection(asked), *_of_run(asked)]


def _of_stage(stage: str, settings: Training) -> Iterator[str]:
    for key in settings.engine:
        if key != CHECKPOINTING:
            yield (
                f"`{stage}.engine.{key}` is a setting of TRL, and is left out. "
                f"If verl has one like it, add that to {stage}.overrides."
            )
    if settings.schedule == "linear":
        yield f"`{stage}.schedule` is cosine in place of linear, which verl's FSDP engine lacks."
    if settings.save_minutes != Training.model_fields["save_minutes"].default:
        yield f"`{stage}.save_minutes` is left out: verl saves by steps, about {SAVES} times in a stage."
    if isinstance(settings, Grpo) and settings.patience != Grpo().patience:
        yield "`grpo.patience` is left out: verl does not stop for lack of a learning signal."


def _of_selection(recipe: Recipe) -> Iterator[str]:
    if recipe.filter and filter_needs_sft(recipe):
        limit = recipe.filter.limit
        yield (
            "`filter` is NOT applied: it needs the pass rates of the SFT model, which does not exist yet. "
            f"GRPO gets {f'up to {limit:,} problems at random' if limit else 'every problem'}. To filter, "
            "give `filter.column`; or run `launch.sh sft`, then export again to a new folder with "
            "--set sft=null --set model=BUNDLE/output/sft/model."
        )
    if not recipe.data.validation:
        return
    validation = recipe.validation or Validation()
    if recipe.sft:
        yield "`validation` does not act on SFT, which keeps its last step. The problems are still held out."
    if recipe.grpo and validation.keep == "best":
        yield (
            "`validation.keep` is not automatic: GRPO ends with its last step. verl logs the accuracy of "
            "every checkpoint, and `python stages.py finish grpo STEP` takes another."
        )
    if recipe.grpo and validation.max_tokens not in (None, recipe.grpo.max_tokens):
        yield "`validation.max_tokens` is left out: verl validates with `grpo.max_tokens`."


def _of_run(recipe: Recipe) -> Iterator[str]:
    if recipe.precision == "float32":
        yield "`precision` is left out: verl keeps float32 weights, but computes in bfloat16."
    if recipe.hardware:
        yield "`hardware` is left out: --nodes and --gpus set the size, and verl uses FSDP and vLLM."
    for tracker in recipe.trackers:
        if tracker not in TRACKERS:
            yield f"`trackers` has {tracker}, which verl lacks. It is left out."
    if recipe.evaluate:
        yield "`evaluate` does not run on the cluster. Use `thinkshape eval` on the model that comes back."
    if recipe.attention:
        yield "`attention` is left out: only a local run draws the maps."
