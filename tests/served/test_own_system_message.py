"""Some models think only under their template's own system message, which one of ours would replace."""

import json

import pytest
import tiny
from fake_server import prompt_of

import thinkshape as ts

FORMAT = "Put the answer in \\boxed{}."


@pytest.fixture
def server(fake_server):
    def reply(body):
        thoughts = "" if body["messages"][0]["role"] == "system" else "Hm."
        return f"<think>\n{thoughts}\n</think>\n\\boxed{{4}}"

    fake_server.reply, fake_server.parses_thinking = reply, False
    return fake_server


def test_skipped_thinking_is_noted_and_the_note_names_what_cures_it(cli, server):
    command = ("eval", server.url, "--on", "generated", "--limit", 2)
    assert "For 2 of 2 output(s), the model left its thinking empty" in cli(*command)[2]
    assert "thinking empty" not in cli(*command, "--own-system-message")[2]
    assert "thinking empty" not in cli(*command, "--decoding", "no-thinking")[2]


def test_the_format_follows_the_question(cli, server):
    _, out, _ = cli("ask", server.url, "Two and two?", "--own-system-message", "--json")
    assert server.answered[0]["messages"] == [{"role": "user", "content": f"Two and two?\n\n{FORMAT}"}]
    assert json.loads(out)["thinking"] == "Hm."


@pytest.mark.parametrize("decoding", ["tree-of-thoughts", "graph-of-thoughts"])
def test_a_search_quotes_the_question_without_the_format(cli, server, decoding):
    server.reply = lambda body: f"Draft {body.get('seed')}: \\boxed{{4}}"
    cli("ask", server.url, "Two and two?", "--own-system-message", "--decoding", decoding)
    asides = [
        prompt_of(body) for body in server.answered if body["messages"][0]["content"].startswith("Task")
    ]
    assert asides and not any(FORMAT in prompt for prompt in asides)


def test_a_methods_instructions_stay_in_the_system_message(cli, server):
    cli("ask", server.url, "Two and two?", "--own-system-message", "--method", "graph")
    assert server.answered[0]["messages"][0]["content"] == f"{ts.GraphMethod.instructions} {FORMAT}"


def test_a_run_evaluates_again_when_the_setting_changes(server, tmp_path):
    recipe = tiny.recipe(server.url, sft=None, grpo=None)
    for is_own in (False, True):
        ts.run(recipe, tmp_path, overrides={"evaluate.own_system_message": is_own})
    assert [body["messages"][0]["role"] for body in server.answered] == ["system"] * 4 + ["user"] * 4


def test_traces_are_sampled_as_the_recipe_says(fake_server, tiny_model, tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\nWhat is 3 plus 5?,8\n")
    fake_server.reply = lambda _: "Together they make 3 + 5 = 8. \\boxed{8}"
    recipe = tiny.recipe(tiny_model, data={"train": str(tmp_path / "rows.csv")}, grpo=None, evaluate=None)
    for settings in ({}, {"own_system_message": True}, {"thinking": False}):
        ts.run(
            recipe | {"traces": {"model": fake_server.url, **settings}}, tmp_path / "run", until="annotate"
        )
    usual, own, unthinking = fake_server.answered
    assert prompt_of(usual).startswith(FORMAT) and prompt_of(own).endswith(FORMAT)
    assert fake_server.render(unthinking) == fake_server.render(usual) + "<think>\n\n</think>\n\n"
