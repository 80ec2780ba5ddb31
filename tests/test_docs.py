"""The manual points only at pages, source files, commands and flags that exist."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import thinkshape as ts
from thinkshape.cli.main import app
from thinkshape.runs.recipe import Recipe

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
FLAGS = {
    name: {"--help", *(flag for each in command.params for flag in each.opts + each.secondary_opts)}
    for name, command in get_command(app).commands.items()
}
every_page = pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)


def text(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return CODE_BLOCK.sub("", text(page))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def shell_commands(page):
    for language, block in CODE_BLOCK.findall(text(page)):
        if language in ("sh", "bash"):
            lines = block.replace("\\\n", " ").splitlines()
            yield from filter(None, (shlex.split(line, comments=True) for line in lines))


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@every_page
def test_source_paths_exist_and_define_what_is_said_to_be_in_them(page):
    for path in re.findall(r"(?<![\w/])(?:src|tests|benchmarks|examples|results)/[\w./-]*", text(page)):
        assert (ROOT / path.rstrip(".")).exists(), path
    for names, path in re.findall(r"(`\w+`(?: and `\w+`)*) in `(src/[\w/]+\.py)`", text(page)):
        for name in re.findall(r"`(\w+)`", names):
            assert re.search(rf"^ *(def |class )?{name}( =|[:(])", text(ROOT / path), re.MULTILINE), name


@every_page
def test_commands_and_their_flags_exist(page):
    for program, *words in shell_commands(page):
        if program == "thinkshape":
            assert words[0] in FLAGS
            assert {word for word in words if word.startswith("--")} <= FLAGS[words[0]], words
        if program == "make":
            assert f"\n{words[0]}:" in text(ROOT / "Makefile")


@every_page
def test_flags_in_the_prose_exist(page):
    of_other_programs = {"--dtype", "--output-dir", "--show", "--small"}
    assert set(FLAG.findall(prose(page))) <= of_other_programs.union(*FLAGS.values())


def test_every_command_has_an_example():
    shown = {words[1] for page in MANUAL for words in shell_commands(page) if words[0] == "thinkshape"}
    assert shown == set(FLAGS)


def test_every_recipe_key_is_named():
    schema = Recipe.model_json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    quoted = " ".join(span for page in MANUAL for span in re.findall(r"`([^`]+)`", prose(page)))
    assert keys - set(re.findall(r"\w+", quoted)) == set()


def test_every_public_name_is_listed():
    assert [name for name in ts.__all__ if f"`{name}`" not in text(ROOT / "docs" / "python.md")] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in text(MANUAL[0])] == []
