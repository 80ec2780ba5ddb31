"""The bundle's folder. An export replaces only what an export wrote, and only once it has all of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from thinkshape.adapters.verl import MANIFEST, read_manifest
from thinkshape.core.errors import UserError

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


def check_replaceable(out: Path) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    try:
        is_bundle = read_manifest(out)["to"] == "verl"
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
def draft(out: Path) -> Iterator[Path]:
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
