"""A dry run's warnings. They are no errors, since the recipe may be meant for another machine."""

from collections.abc import Mapping, Sequence

from thinkshape.core.errors import UserError
from thinkshape.progress import note
from thinkshape.runs.store import Needs, Stage

_TRAINING_CURE = "Use `{0}.lora`, lower `{0}.micro_batch_size`, or shard it over GPUs with `hardware`."
_GENERATION_CURE = "Lower `{0}.batch_size` or the cap on tokens, or serve the model."


def gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"


def warn_of_misfits(stages: Sequence[Stage], needs: Mapping[str, Needs]) -> None:
    warnings = []
    for stage in stages:
        try:
            stage.check_machine()
        except UserError as error:
            warnings.append(str(error))
        need = needs.get(stage.label, {})
        if need.get("memory", 0) > need.get("memory_here", 0):
            cure = _TRAINING_CURE if "trained_tokens" in need else _GENERATION_CURE
            warnings.append(
                f"{stage.label} needs about {gigabytes(need['memory'])} in each process, and will not fit "
                f"the {gigabytes(need['memory_here'])} that it can have here. {cure.format(stage.kind)}"
            )
    for warning in dict.fromkeys(warnings):
        note(f"Warning: {warning}")
