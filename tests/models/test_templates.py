"""Every chat template that TRL ships, against the template's own rendering and TRL's parser."""

import re
from functools import cache
from importlib import resources
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from trl.chat_template_utils import add_response_schema

from thinkshape.core import thinking
from thinkshape.core.errors import UserError
from thinkshape.core.types import Request
from thinkshape.models.chat import Chat
from thinkshape.models.engines import Engines
from thinkshape.models.local import LocalModel

SOURCES = {
    file.name.removesuffix(".jinja"): file.read_text(encoding="utf-8")
    for file in resources.files("trl").joinpath("chat_templates").iterdir()
    if file.name.endswith(".jinja") and "_training" not in file.name
}
REASONING = sorted(name for name, text in SOURCES.items() if re.search(r"think|reasoning_", text))
QUESTION = {"role": "user", "content": "the question"}
TARGET = {"role": "assistant", "content": thinking.join("the thought", "the reply")}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "find_weather",
            "description": "Looks at the sky",
            "parameters": {
                "type": "object",
                "properties": {"city": {"type": "string", "description": "Where"}},
            },
        },
    }
]
PLAIN = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}<|turn|>assistant\n"


def tokenizer_for(source, added=()):
    """Bytes, and the special tokens that the template writes."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(sorted({*added, *re.findall(r"<[|｜]?/?[\w▁]+[|｜]?>|\[/?[A-Z_]+\]", source)}))
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=source
    )


@cache
def chat_for(name):
    return Chat(tokenizer_for(SOURCES[name]))


def own(chat, messages, **options):
    return chat.tokenizer.apply_chat_template(messages, tokenize=False, **chat.template_options | options)


def parts(text, is_open):
    found = thinking.split(text, is_open)
    return found.thinking, found.reply


def opens(chat, think=True):
    return chat.start([QUESTION], think=think)[1]


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize("name", REASONING)
def test_a_target_reads_back_and_is_what_the_template_and_trl_expect(name):
    chat = chat_for(name)
    prompt, target = chat.example_ids([QUESTION, TARGET])
    is_open = opens(chat)
    assert parts(chat.read(target[:-1], is_open), is_open) == ("the thought", "the reply")
    assert target.count(chat.end_of_turn) == 1
    assert chat.decode(target[chat.thinking_tokens(target[:-1], is_open) :]).count("the") == 1

    turn = {"role": "assistant", "content": "the reply"} | dict.fromkeys(thinking.FIELDS, "the thought")
    if "the thought" in (finished := own(chat, [QUESTION, turn])):
        assert squeezed(finished).startswith(squeezed(chat.decode(prompt + target[:-1])))
    try:
        tokenizer = add_response_schema(tokenizer_for(SOURCES[name]))
    except ValueError:
        return  # TRL has no parser for it.
    if set(thinking.FIELDS) & set(tokenizer.response_template["fields"]):
        parsed = tokenizer.parse_response(chat.decode(target), prefix=chat.decode(prompt))
        assert (parsed.get("reasoning_content") or parsed["thinking"]).strip() == "the thought"
        assert parsed["content"].removesuffix("</s>").strip() == "the reply"


@pytest.mark.parametrize("name", REASONING)
def test_thinking_is_switched_on_and_off_and_continued(name):
    chat = chat_for(name)
    family = chat.template.format
    on, off = (chat.render([QUESTION], think=think) for think in (True, False))
    assert family.close.strip() not in on.rpartition("the question")[2].removesuffix(family.close)
    assert not chat.template.is_open(off) and not opens(chat, think=False)
    if re.search(r"enable_thinking|not thinking|'none'", SOURCES[name]) or opens(chat) or family.reply_open:
        assert on != off
    if "enable_thinking" in SOURCES[name]:
        assert on == own(chat, [QUESTION], add_generation_prompt=True, enable_thinking=True)
        assert off == own(chat, [QUESTION], add_generation_prompt=True, enable_thinking=False)

    whole = on + chat.target(on, TARGET["content"])
    for prefix, is_open in [("<think>\nthe th", True), ("<think>\nthe thought\n</think>\nthe re", False)]:
        prompt, ends_open = chat.start([QUESTION], prefix)
        assert whole.startswith(prompt) and ends_open == is_open == chat.template.is_open(prompt)
        rest = chat.template.read(whole.removeprefix(prompt), is_open)
        assert parts(prefix + rest, False) == ("the thought", "the reply")


@pytest.mark.parametrize(
    "name", [*REASONING, "llama3_1", "gemma", "mistral_v3", "smollm2", "qwen2_5", "cohere2"]
)
def test_a_conversation_reaches_the_template_whole_with_loss_on_its_last_turn(name):
    chat = chat_for(name)
    calls = [
        {"function": {"name": "find_weather", "arguments": '{"city": "Oslo"}'}},
        {"function": {"name": "find_weather", "arguments": {"city": "Lima"}}},
    ]
    conversation = [
        {"role": "system", "content": "the rules"},
        {"role": "user", "content": "the greeting"},
        {"role": "assistant", "content": "<think>\nan old thought\n</think>\nthe welcome"},
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "content": "sleet"},
        {"role": "tool", "content": "drizzle"},
    ]
    prompt, target = map(chat.decode, chat.example_ids([*conversation, TARGET], TOOLS))
    said = ["the rules", "the greeting", "the welcome", "the question", "Oslo", "Lima", "sleet", "drizzle"]
    for text in [*said, "Looks at the sky"]:
        assert text in prompt and text not in target
    assert '\\"city' not in prompt and "'city'" not in prompt and "_probe" not in prompt
    assert "<think>" not in prompt or chat.template.format.open == "<think>"
    assert not re.search(r"</think>\s*<think>\s*an old", prompt)
    is_open = chat.template.is_open(prompt)
    assert parts(chat.template.read(target, is_open), is_open)[0] == "the thought"


@pytest.mark.parametrize("name", ["gptoss", "deepseekv3_v5", "qwen3", "gemma4_v10", "inkling"])
def test_a_call_is_written_in_the_template_s_own_way(name):
    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"name": "find_weather", "arguments": {"city": "Oslo"}}],
    }
    prompt = chat_for(name).render([QUESTION, call, {"role": "tool", "content": "sleet"}], tools=TOOLS)
    assert "Oslo" in prompt and "The tool returned" not in prompt


@pytest.mark.parametrize("name", ["gptoss", "deepseek_r1_distill", "inkling", "gemma4"])
def test_a_target_with_no_thinking_is_a_reply(name):
    chat = chat_for(name)
    _, target = chat.example_ids([QUESTION, {"role": "assistant", "content": "the reply"}])
    assert parts(chat.read(target[:-1], opens(chat)), opens(chat)) == ("", "the reply")


@pytest.mark.parametrize("name", ["gptoss", "gemma4", "muse_spark", "inkling", "mistral_large_4"])
def test_a_turn_that_is_cut_anywhere_is_continued_to_the_same_thinking(name):
    chat = chat_for(name)
    prompt, target = chat.example_ids([QUESTION, TARGET])
    for size in range(1, chat.thinking_tokens(target[:-1])):
        thought, reply = parts(chat.read(target[:size]), False)
        assert "the thought".startswith(thought) and reply is None
        assert chat.decode(prompt + target).startswith(chat.render([QUESTION], thinking.OPEN + thought))


def test_templates_with_no_thinking_are_taken_and_left_alone():
    for name in sorted(SOURCES.keys() - set(REASONING)):
        if not re.match("idefics|llava|smolvlm", name):  # These take no plain text.
            chat = chat_for(name)
            assert chat.render([QUESTION], think=False) == own(
                chat, [QUESTION], add_generation_prompt=True
            ), name


@pytest.mark.parametrize(
    "source",
    [
        PLAIN + "<reasoning>",
        PLAIN + "{% if enable_thinking %}Ponder.{% endif %}",
        PLAIN.replace("{{ m.content }}", "<<{{ m.reasoning_content }}>>{{ m.content }}"),
    ],
)
def test_unknown_markers_are_refused_until_they_are_named(source):
    with pytest.raises(UserError, match="--markers OPEN CLOSE"):
        Chat(tokenizer_for(source))
    chat = Chat(tokenizer_for(source), markers=("<reasoning>", "</reasoning>"))
    prompt, target = chat.example_ids([QUESTION, TARGET])
    assert chat.decode(prompt + target).endswith("<reasoning>the thought</reasoning>the reply<|end|>")
    assert parts(chat.read(target[:-1], opens(chat)), opens(chat)) == (
        "the thought",
        "the reply",
    )


def test_markers_that_only_the_vocabulary_holds_are_found():
    chat = Chat(tokenizer_for(PLAIN, ["◁think▷", "◁/think▷"]))
    assert chat.target("", TARGET["content"]) == "◁think▷the thought◁/think▷the reply"


def test_a_tag_in_the_question_opens_nothing():
    question = {"role": "user", "content": "Explain this:\n<think>\n"}
    assert chat_for("qwen3").start([question]) == (
        own(chat_for("qwen3"), [question], add_generation_prompt=True),
        False,
    )


def test_a_refused_conversation_is_named():
    with pytest.raises(UserError, match=r"refuses the conversation.*the question.*alternate"):
        chat_for("gemma").render([QUESTION, QUESTION])


def test_a_local_model_answers_in_think_tags_with_its_own_counts(tiny_model):
    checkpoint = Engines("float32", markers=("<<", ">>")).checkpoint(tiny_model)
    chat, model, prompts = checkpoint.chat, LocalModel(checkpoint), []
    thought, reply = chat.encode(" more>>"), [*chat.encode("4"), chat.end_of_turn]

    def write(job):
        prompts.append(chat.decode(job.prompt))
        job.written += thought + reply
        job.on_end(job)

    model._runner = lambda: SimpleNamespace(add=write)
    [completion] = model.generate([Request([QUESTION], 20, prefix="<think>\nHm")])
    assert prompts[0].endswith("assistant\n<<Hm")
    assert (completion.text, completion.thinking_open) == (" more</think>4", True)
    assert (completion.tokens, completion.thinking_tokens) == (len(thought + reply), len(thought))


def test_a_conversation_that_switches_thinking_off_is_trained_on_the_reply_alone():
    switch = "{% if '/no_think' in messages[0].content %}<think>\n\n</think>\n{% endif %}"
    chat = Chat(tokenizer_for(PLAIN + switch))
    for asked, has_thought in (("the question", True), ("the question /no_think", False)):
        target = chat.decode(chat.example_ids([{"role": "user", "content": asked}, TARGET])[1])
        assert "the reply" in target and ("the thought" in target) is has_thought
