"""Recipes as people type or paste them, and the table that a spreadsheet opens."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinkshape.analysis.tables import csv_table
from thinkshape.core.errors import UserError
from thinkshape.runs.loading import load_recipe
from thinkshape.runs.overrides import parse_yaml, with_overrides

RECIPE = "model: m\nmethod: graph\ndata:\n  train:\n    - source: generated\n      limit: 5\nsft: {}\n"


def load(folder, text):
    (folder / "recipe.yaml").write_bytes(text.encode())
    return load_recipe(folder / "recipe.yaml")


@pytest.mark.parametrize("text", ["\ufeff" + RECIPE.replace("\n", "\r\n"), RECIPE.replace(" ", "\xa0")])
def test_a_recipe_from_windows_or_a_web_page_reads_the_same(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, RECIPE)


FAULTS = {
    "grpo:\n\tsteps: 2": "line 9 .* spaces, not tabs",
    "```": "line 8 .* code fence",
    'verifier: "C:\\Users\\a.py:A"': "line 8 .* single quotes",
    "seed = 1": "line 8 .* `key: value`",
    "---\nseed: 1": "Remove the `---`",
    "grpo: {steps: 1,000}": "`grpo` has the key 0, .* no comma",
    "grpo: {engine: {top_p: 0,9}}": "`grpo.engine` has the key 9, .* no comma",
    "[[a]]: 1": "not valid YAML",
    "seed: !!bool a": "not valid YAML",
    "seed: " + "[" * 100 + "]" * 100: "limit of 100 levels",
    "seed:\n" + "- " * 2000: "limit of 100 levels",
    "grpo: &itself {engine: *itself}": "limit of 100 levels",
}


@pytest.mark.parametrize("line", FAULTS, ids=lambda line: line[:30])
def test_a_fault_in_a_recipe_is_named(tmp_path, line):
    with pytest.raises(UserError, match=FAULTS[line]):
        load(tmp_path, f"{RECIPE}{line}\n")


@given(
    st.lists(st.sampled_from([*"[]{},?'\"#|>\n\t\xa0", ": ", "- ", "a", "1", "&a ", "*a", "!!int ", "<<"]))
)
def test_any_text_is_yaml_or_gets_a_message(pieces):
    try:
        parse_yaml("".join(pieces), "the text")
    except UserError as error:
        assert str(error).startswith("the text")


@given(st.text('=+-@＝;,\t\r\n" a'), st.sampled_from(",;\t"))
def test_no_name_becomes_a_formula_wherever_a_spreadsheet_splits_the_table(name, delimiter):
    table = csv_table([{"model": "base", "variant": name, "metrics": {name: 1}}])
    rows = csv.reader(io.StringIO(table, newline=""), delimiter=delimiter)
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@＝"))] == []


def test_negative_numbers_stay_numbers_in_the_table():
    assert csv_table([{"variant": "a-b", "accuracy_change": -0.5}]) == "variant,accuracy_change\na-b,-0.5\n"


def test_an_override_changes_one_of_two_keys_that_share_an_anchor():
    values = parse_yaml("sft: {lora: &both {rank: 4}}\ngrpo: {lora: *both}", "the text")
    changed = with_overrides(values, {"grpo.lora.rank": 8})
    assert (changed["sft"]["lora"], changed["grpo"]["lora"]) == ({"rank": 4}, {"rank": 8})
