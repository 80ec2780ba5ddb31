"""The bundle's scripts and README. Only numbers and fixed words are ever put into a script."""

from importlib import resources
from pathlib import Path

from thinkshape.adapters.verl import VERL_VERSION
from thinkshape.pipeline.export.scale import Cluster
from thinkshape.runs.recipe import Evaluate, Recipe
from thinkshape.runs.store import write_text


def write_texts(bundle: Path, recipe: Recipe, cluster: Cluster, stages: list[str], notes: list[str]) -> None:
    blanks = {
        "@VERL@": VERL_VERSION,
        "@NODES@": cluster.nodes,
        "@GPUS@": cluster.gpus,
        "@STAGES@": " ".join(stages),
        "@LAST@": stages[-1],
        "@MAX_TOKENS@": (recipe.evaluate or Evaluate()).max_tokens,
        "@DIFFERENCES@": "\n".join(f"- {note}" for note in notes) or "Nothing that this recipe sets.",
    }
    for name in ("launch.sh", "stages.py", "hooks.py", "reward.py", "README.md"):
        text = resources.files("thinkshape.pipeline.export").joinpath("files", name).read_text("utf-8")
        for blank, value in blanks.items():
            text = text.replace(blank, str(value))
        write_text(bundle / name, text)
    (bundle / "launch.sh").chmod(0o755)
