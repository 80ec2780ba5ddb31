"""Writing a bundle. No tokenizer is opened here, so the base install is enough."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.runs.loading import RecipeSource, default_folder, load_recipe, variant_recipes
from thinkshape.runs.recipe import Evaluate, Recipe
from thinkshape.runs.store import Store
from thinkshape.runs.verifiers import JUDGE
from thinkshape.stages.setup import Setup
from thinkshape.storage import expand_home, write_json, write_text
from thinkshape.verl.bundle import MANIFEST, VERL_VERSION, Manifest
from thinkshape.verl.contents import OwnFiles, WithoutTheModel, write_data
from thinkshape.verl.overrides import Cluster, differences, fitted, write_overrides

# verl and launch.sh need files of these names. All that they do is in `runtime`, the only module they import.
SCRIPTS = {
    "reward.py": "compute_score = runtime.Bundle(__file__).compute_score",
    "hooks.py": "Examples, Prompts, RewardManager = runtime.hooks(__file__)",
    "stages.py": "runtime.Bundle(__file__).main()",
}
# These are in some bundles only, and must not be left over from an earlier recipe.
_OPTIONAL = (
    "sft.parquet",
    "sft.rejected.jsonl",
    "sft.overrides",
    "grpo.parquet",
    "validation.parquet",
    "grpo.overrides",
    "model",
    "code",
)


@dataclass(frozen=True)
class Exported:
    """`rows` counts each Parquet file's. `differences` says what is not as in a local run. `usage` has the
    calls to models that were paid for."""

    folder: Path
    variant: str
    verl: str
    nodes: int
    gpus: int
    stages: list[str]
    rows: dict[str, int]
    differences: list[str]
    usage: dict[str, int]


def export_to_verl(
    source: RecipeSource,
    out: Path,
    cluster: Cluster,
    overrides: Mapping[str, Any] | None = None,
    variant: str | None = None,
    run: Path | None = None,
) -> Exported:
    """`run` is the local run's folder, whose saved calls are used and added to."""
    whole = load_recipe(source, overrides)
    variants = variant_recipes(whole)
    name = variant or next(iter(variants))
    if name not in variants:
        raise UserError(f"The recipe has no variant {name!r}.{did_you_mean(name, variants)}")
    asked, out = variants[name], expand_home(out)
    if not (stages := [stage for stage in ("sft", "grpo") if getattr(asked, stage)]):
        raise UserError("There is nothing to train, and so nothing to export. Add `sft` or `grpo`.")
    if asked.verifier and asked.verifier.name == JUDGE:
        raise UserError(
            "A bundle holds no server's address, and so no judge. Leave `verifier` out, write a verifier of "
            "your own that calls one, or train with `thinkshape run`."
        )
    if quantised := [stage for stage in stages if (lora := getattr(asked, stage).lora) and lora.bits]:
        raise UserError(f"verl trains no quantised model. Leave out `{quantised[0]}.lora.bits`.")
    _check_replaceable(out)
    recipe = fitted(asked, cluster)
    store = Store(expand_home(run) if run else default_folder(source))
    store.check()
    setup = Setup(recipe, WithoutTheModel(whole, store))
    recipe = setup.recipe  # A filter that samples here has settled GRPO's cap.
    own = OwnFiles(recipe, out)
    title = Path(source).stem if isinstance(source, str | os.PathLike) else "recipe"
    title += f"-{variant}" if variant else ""
    notes = differences(asked, recipe, cluster) + own.notes
    if others := [other for other in variants if other != name and not variant]:
        notes.append(f"`variants`: {', '.join(others)} are left out. Export each with --variant.")
    manifest = Manifest(
        versions={"verl": VERL_VERSION, "thinkshape": version("thinkshape")},
        model=own.model,
        trust_remote_code=recipe.trust_remote_code,
        method=own.method,
        verifier=own.verifier,
        card=setup.card_names,
        learns_to_think=setup.learns_to_think,
        prompt=setup.card_prompt,
        markers=recipe.markers,
        sft=recipe.sft,
        grpo=recipe.grpo,
        differences=notes,
    )
    with _draft(out) as bundle:
        rows = write_data(setup, bundle)
        write_overrides(bundle, recipe, setup.method.scale_rewards, cluster, rows, own.model, title)
        own.copy_to(bundle)
        write_json(bundle / MANIFEST, manifest.as_json())
        _write_texts(bundle, recipe, cluster, stages, notes)
    usage = setup.budget.usage()
    return Exported(out, name, VERL_VERSION, cluster.nodes, cluster.gpus, stages, rows, notes, usage)


def _check_replaceable(out: Path) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    try:
        is_bundle = json.loads((out / MANIFEST).read_bytes())["to"] == "verl"
    except (OSError, ValueError, KeyError, TypeError):
        is_bundle = False
    if not is_bundle:
        raise UserError(f"{out} exists, and is not a bundle. Choose a new or an empty folder with --out.")
    if (out / "output").exists():
        raise UserError(
            f"{out / 'output'} holds training, from which a new bundle would resume. "
            "Move it away, or choose another --out."
        )


@contextmanager
def _draft(out: Path) -> Iterator[Path]:
    """A folder whose files move into `out` once all are written. The user's other files there stay."""
    try:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        temporary = TemporaryDirectory(prefix=".export-", dir=out if out.is_dir() else out.absolute().parent)
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None
    with temporary as name:
        yield Path(name)
        out.mkdir(exist_ok=True)
        for stale in (out / each for each in _OPTIONAL):
            if stale.is_dir() and not stale.is_symlink():
                shutil.rmtree(stale)
            else:
                stale.unlink(missing_ok=True)
        # The manifest goes first, so that an interrupted export can be repeated.
        for file in sorted(Path(name).iterdir(), key=lambda file: file.name != MANIFEST):
            file.replace(out / file.name)


def _write_texts(bundle: Path, recipe: Recipe, cluster: Cluster, stages: list[str], notes: list[str]) -> None:
    blanks = {
        "@VERL@": VERL_VERSION,
        "@NODES@": cluster.nodes,
        "@GPUS@": cluster.gpus,
        "@STAGES@": " ".join(stages),
        "@LAST@": stages[-1],
        "@MAX_TOKENS@": (recipe.evaluate or Evaluate()).max_tokens,
        "@DIFFERENCES@": "\n".join(f"- {note}" for note in notes) or "Nothing that this recipe sets.",
    }
    for name in ("launch.sh", "README.md"):
        text = resources.files("thinkshape.verl").joinpath("files", name).read_text("utf-8")
        for blank, value in blanks.items():
            text = text.replace(blank, str(value))
        write_text(bundle / name, text)
    (bundle / "launch.sh").chmod(0o755)
    for name, line in SCRIPTS.items():
        write_text(bundle / name, f"import thinkshape.verl.runtime as runtime\n\n{line}\n")
