"""From a built-in name, a file or a mapping to a checked recipe."""

import os
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from thinkshape.core.checking import checked
from thinkshape.core.errors import UserError, did_you_mean
from thinkshape.data.problems import GENERATED
from thinkshape.methods.plugins import locate
from thinkshape.runs.overrides import with_overrides
from thinkshape.runs.recipe import RULES, Recipe
from thinkshape.runs.yaml_text import dump_yaml, parse_yaml

RecipeSource = str | os.PathLike[str] | Mapping[str, Any]
STAGE_KEYS = ("sft", "filter", "grpo", "evaluate")


def builtin_recipes() -> dict[str, str]:
    """Each name, with the recipe's commented text."""
    files = resources.files("thinkshape.runs").joinpath("builtin").iterdir()
    return dict(sorted((file.name.removesuffix(".yaml"), file.read_text(encoding="utf-8")) for file in files))


def load_recipe(source: RecipeSource, overrides: Mapping[str, Any] | None = None) -> Recipe:
    if isinstance(source, Mapping):
        values, label, folder = source, "the recipe", Path()
    else:
        text, folder = _read(os.fspath(source))
        values, label = parse_yaml(text, os.fspath(source)), os.fspath(source)
        if not isinstance(values, dict):
            raise UserError(f"{label} is not a recipe. Start from `thinkshape init quickstart`.")
        for key in STAGE_KEYS:
            if values.get(key, {}) is None and re.search(rf"^{key}:[ \t]*(#.*)?$", text, re.MULTILINE):
                raise UserError(
                    f"In {label}, `{key}:` is empty. Write `{key}: {{}}` for defaults, or remove it."
                )
    return _with_full_paths(checked(Recipe, with_overrides(values, overrides or {}), label), folder)


def recipe_text(recipe: Recipe) -> str:
    # Among a constructor's options, a null is a value and not an absence.
    components = {
        key: value for key, value in recipe.model_dump(include={"method", "verifier"}).items() if value
    }
    return dump_yaml(recipe.model_dump(exclude_none=True) | components)


def _read(name: str) -> tuple[str, Path]:
    path, builtin = Path(name).expanduser(), builtin_recipes()
    if name in builtin and not path.is_file():
        return builtin[name], Path()
    file = path / "recipe.yaml" if path.is_dir() else path
    try:
        return file.read_text(encoding="utf-8-sig"), file.parent
    except FileNotFoundError:
        raise UserError(
            f"There is no file {file}, nor a built-in recipe of that name.{did_you_mean(name, builtin)}"
        ) from None
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {file}: {error}. Give a YAML file saved as UTF-8.") from None


def _with_full_paths(recipe: Recipe, folder: Path) -> Recipe:
    """Paths are looked for beside the recipe, then in the working folder. The saved recipe works anywhere."""

    def full(name: str) -> str:
        relative = Path(name).expanduser()
        found = (path for path in (folder / relative, relative) if name and os.path.exists(path))  # noqa: PTH110
        return name if name in (GENERATED, RULES) else next((os.path.abspath(path) for path in found), name)  # noqa: PTH100

    values = recipe.model_dump()
    teacher, data = values["teacher"], values["data"]
    for choice in filter(None, (values, teacher, teacher["edges"], values["traces"])):
        choice["model"] = choice["model"] and full(choice["model"])
    for component in filter(None, (values["method"], values["verifier"])):
        component["name"] = locate(component["name"], folder)
    for source in (data["train"], data["grpo"], data["validation"], *data["test"]):
        if source and source.get("source"):
            source["source"] = full(source["source"])
    return Recipe.model_validate(values)
