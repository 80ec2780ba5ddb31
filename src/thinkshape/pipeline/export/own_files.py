"""What a recipe names on this machine and the cluster needs too: a model's folder, and the user's code."""

import ast
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.core.keys import is_key, texts_in
from thinkshape.methods.registry import BUILT_IN
from thinkshape.runs.recipe import Component, Recipe

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class OwnFiles:
    """`model` and `components` have the names as the bundle knows them."""

    def __init__(self, recipe: Recipe, out: Path) -> None:
        self.notes: list[str] = []
        self._files: dict[Path, Path] = {}
        self._roots: list[Path] = []
        self.model = self._model(recipe.model)
        self.components = {
            "method": self._component("method", recipe.method),
            "verifier": recipe.verifier and self._component("verifier", recipe.verifier),
        }
        for file in self._files.values():
            if file.parent.resolve().is_relative_to(out.resolve()):
                raise UserError(
                    f"The recipe uses {file}, which the export would replace. Choose another --out."
                )

    def copy_to(self, bundle: Path) -> None:
        for place, file in self._files.items():
            (bundle / place).parent.mkdir(parents=True, exist_ok=True)
            if file.suffix == ".safetensors":
                with suppress(OSError):  # A link saves the disk, where it can be made.
                    os.link(file.resolve(), bundle / place)
                    continue
            shutil.copyfile(file, bundle / place)

    def _model(self, name: str) -> str:
        folder = Path(name) / "model" if (Path(name) / "run.json").exists() else Path(name)
        if (folder / "config.json").is_file():
            files = (file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
            self._files |= {Path("model", file.name): file for file in files}
            return "./model"
        if not _HUB_ID.fullmatch(name):
            raise UserError(
                f"`model` is {name!r}, which is neither a hub id (owner/name) nor a folder with a saved "
                "model. For a folder that only the cluster has, give a hub id here, and set MODEL there."
            )
        return name

    def _component(self, key: str, component: Component) -> dict[str, Any]:
        self._check_options(key, component.options)
        name = component.name
        module, _, class_name = name.rpartition(":")
        if module.endswith(".py"):
            name = f"{self._code(Path(module)).as_posix()}:{class_name}"
        elif name not in BUILT_IN:
            self.notes.append(f"`{key}` comes from the module {module}. Install that on every node.")
        return {"name": name, "options": component.model_dump(mode="json", exclude={"name"})}

    def _check_options(self, key: str, options: dict[str, Any]) -> None:
        for name, value in texts_in(options, key):
            if is_key(name, value):
                raise UserError(
                    f"`{name}` looks like a key, and would be saved. Read it from the environment."
                )
            if ("/" in value or "." in value) and os.path.isfile(value):  # noqa: PTH113
                self.notes.append(
                    f"`{name}` names a file that is not in the bundle. Every node needs it there."
                )

    def _code(self, file: Path) -> Path:
        """The file's place in the bundle. What it imports from beside it goes along."""
        root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        if root not in self._roots:
            self._roots.append(root)
        folder = Path("code", str(self._roots.index(root) + 1))
        waiting = [file, *_files_of(root, file.parent.relative_to(root).parts)]
        while waiting:
            source = waiting.pop()
            if (place := folder / source.relative_to(root)) not in self._files:
                self._files[place] = source
                waiting += _imported(source, root)
        return folder / file.relative_to(root)


def _imported(file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package: tuple[str, ...] = ()
            if isinstance(node, ast.ImportFrom):
                package = file.relative_to(root).parts[: -node.level] if node.level else ()
                package += tuple(node.module.split(".")) if node.module else ()
            for alias in node.names:
                yield from _files_of(root, (*package, *alias.name.split(".")))


def _files_of(root: Path, module: tuple[str, ...]) -> Iterator[Path]:
    """Importing a.b runs the file of a too."""
    for depth in range(1, len(module) + 1):
        path = root.joinpath(*module[:depth])
        yield from filter(Path.is_file, (path.with_name(f"{path.name}.py"), path / "__init__.py"))
