"""The OpenAI protocol as servers speak it: a request's parameters, a refusal's meaning, an answer's text."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, count
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from thinkshape.core import thinking
from thinkshape.core.errors import LEAST_ROOM, Flagged, TooLong, UserError
from thinkshape.core.formats import END_TOKENS, Format, to_think_tags
from thinkshape.core.tool_calls import with_calls_as_text
from thinkshape.core.types import Completion, Request, known_reason
from thinkshape.core.usage import read_usage
from thinkshape.models.messages import for_openai

Body = dict[str, Any]


class Dialect(NamedTuple):
    """The parameters that make one server program generate as local weights do."""

    plain_sampling: Body  # The temperature is then the only influence on sampling.
    no_penalties: Body  # Penalties change greedy decoding too.
    keep_tags: Body  # For markers that are special tokens.
    rendered: Body  # For a prompt that has been through the chat template.


_NO_PENALTIES = {"presence_penalty": 0.0, "frequency_penalty": 0.0}
_SPECIAL_TOKEN = re.compile(r"<[^<>]+>|\[[^][]+\]|◁[^▷]+▷")
# DeepSeek's, OpenRouter's, and that of OpenAI and Ollama. A gateway hides which of them it stands for, so
# all are sent, and those that it refuses are left out.
_HOSTED_SWITCHES = {
    "thinking": {"type": "disabled"},
    "reasoning": {"effort": "none"},
    "reasoning_effort": "none",
}
HOSTED = Dialect({}, {}, {}, {})
LLAMA_CPP = Dialect(
    plain_sampling={"top_k": 0, "top_p": 1.0, "min_p": 0.0, "typical_p": 1.0, "top_n_sigma": -1.0},
    no_penalties=_NO_PENALTIES
    | {"repeat_penalty": 1.0, "dry_multiplier": 0.0}
    | {"xtc_probability": 0.0, "mirostat": 0, "dynatemp_range": 0.0},
    keep_tags={},  # It takes a list of them.
    rendered={},
)
VLLM = Dialect(
    plain_sampling={"top_k": -1, "top_p": 1.0, "min_p": 0.0},
    no_penalties=_NO_PENALTIES | {"repetition_penalty": 1.0},
    keep_tags={"skip_special_tokens": False, "spaces_between_special_tokens": False},
    rendered={"add_special_tokens": False},
)
SGLANG = VLLM._replace(keep_tags={"skip_special_tokens": False}, rendered={})

STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
CAPS = ("n_predict", "max_completion_tokens", "max_tokens")
SEED_RANGE = 2**31
QUOTED_CHARACTERS = 400
TRY_LATER = "Look at the server's log, or raise `retries`, and run the command again."
# How often the figures in a complaint are followed. Then the cap is halved, so that the search ends.
READINGS = 3

# The parameters that a call can do without, and what that costs.
_OTHER_SAMPLING = [name for each in (LLAMA_CPP, VLLM) for name in each.plain_sampling | each.no_penalties]
_CONSEQUENCES = {
    "temperature": "it samples at a temperature of its own",
    "seed": "its samples cannot be repeated",
    "stream": "a loop is only found once it has run to the cap",
    "stream_options": "the tokens of a streamed reply may be estimated",
    "logprobs": "its confidence in an answer is unknown",
    "stop": "what follows a stop is written, billed and left out",
    "response_format": "its replies are not held to a JSON schema",
    **{name: f"its own {name} applies" for name in _OTHER_SAMPLING},
    "skip_special_tokens": "think tags that are special tokens may be lost",
    "preserved_tokens": "think tags that are special tokens may be lost",
}
_SWITCHES = ("chat_template_kwargs", *_HOSTED_SWITCHES)

# The words in which servers complain.
_ALSO_CALLED = {
    "response_format": r"response.format|json.schema|structured.output|grammar",
    "chat_template_kwargs": "chat_template_kwargs|enable_thinking",
    "reasoning": r"reasoning\b",
    "stream": r"stream(?:ing)?\b(?!.options)",
    "stream_options": "stream.options|include_usage",
    "logprobs": "log.?prob",
    "stop": r"stop\b",
}
_UNKNOWN = re.compile(r"unsupported|not supported|unknown|unrecogni|unexpected|not permitted|instead", re.I)
_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window|limit)|maximum (?:model|context|prompt) length|max_model_len"
    r"|(?:prompt|input)(?: is)? too long|input token count|`inputs`.{0,40} must",
    re.IGNORECASE,
)
_CAP = re.compile(
    r"max(?:imum)?[_ ]?(?:(?:completion|output|new)[_ ]?)?tokens|(?:completion|output) tokens", re.I
)
_TOO_HIGH = re.compile(
    r"too (?:large|high|big|many)|exceed|at most|range|between|(?:less|greater|larger|more) than|above"
    r"|limit|maximum|<=|>|≤",
    re.IGNORECASE,
)
_TOO_LOW = re.compile(r"(?:must|should) be (?:greater|larger|more|at least)|higher|too (?:small|low)", re.I)
_FLAGGED = re.compile(
    r"content[ _](?:filter|policy|management)|usage polic|moderation|flagged", re.IGNORECASE
)
# Not the digits of a model's name, nor the status.
_NUMBER = re.compile(r"(?<![\w.-])(?!4(?:00|13|22)\b)\d+(?!\.?\d|[\w-])")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_ABOUT_THE_PROMPT = re.compile(r"context|model.len|total|input|prompt|messages|requested", re.IGNORECASE)
_PROMPT_TOKENS = re.compile(
    r"(\d+) (?:tokens? )?(?:`?inputs?`? tokens|prompt tokens|of text input"
    r"|(?:in|from) (?:the|your) (?:messages|prompt|input))",
    re.IGNORECASE,
)


class Failed(UserError):
    """The server answered with an error. `said` is its own explanation, without the key."""

    def __init__(self, message: str, status: int = 0, said: str = "") -> None:
        super().__init__(message)
        self.status, self.said = status, said


class Refused(Failed):
    """Asking again later would make no difference."""


class BrokeOff(Refused):
    """`said` is the malformed answer, or the last event of a stream."""


class Silent(UserError):
    """The server said nothing for as long as `timeout`."""


class Overlong(Failed, TooLong):
    """The server refuses the prompt and the cap together, or the cap alone."""


class Parameters:
    """`extra_body` wins over what a request asks for, and a null in it removes a parameter."""

    def __init__(self, extra_body: Mapping[str, Any], note: Callable[[str], None]) -> None:
        self._extra = extra_body
        self._note = note
        self._refused: set[str] = set()
        self._takes_schemas = False

    def call(self, wanted: Body, send: Callable[[Body], Completion], given: Body | None = None) -> Completion:
        """`given` is the body of a proxy's client. It lies under what is wanted, and is never left out."""
        refused = self._refused.copy()
        while True:
            body = self._body(wanted, refused)
            try:
                completion = send((given or {}) | body)
                break
            except Refused as error:
                culprit = self._culprit(error, body, is_hosted=_HOSTED_SWITCHES.keys() <= wanted.keys())
                if culprit is None:
                    raise
                # A schema that cannot be enforced strictly may still be followed.
                refused.add("strict" if culprit == "response_format" and "strict" not in refused else culprit)
        # A server that has taken a schema refused only this one.
        if self._takes_schemas:
            refused -= {"strict", "response_format"}
        self._takes_schemas |= "response_format" in body
        # Only now is it known that leaving them out was the cure. Two may clash with one client's settings.
        self._refused.update(refused - {"stream", "logprobs"} if given else refused)
        for name in sorted(refused & _CONSEQUENCES.keys()):
            self._note(f"refuses `{name}`, so {_CONSEQUENCES[name]}.")
        if (switches := [name for name in _SWITCHES if name in wanted]) and refused.issuperset(switches):
            self._note(f"refuses `{'`, `'.join(switches)}`, so its thinking cannot be switched on or off.")
        return completion

    def to_render(self, chat: Body) -> Body:
        """What the chat template is told, for a prompt that is rendered apart from its call."""
        body = self._body(chat, self._refused).items()
        return {
            name: value for name, value in body if name.startswith(("messages", "tools", "chat_template"))
        }

    def _body(self, wanted: Body, refused: set[str]) -> Body:
        body = {name: value for name, value in wanted.items() if name not in refused}
        if "max_tokens" in wanted and ("max_tokens" in refused or "max_completion_tokens" in self._extra):
            body.pop("max_tokens", None)
            body["max_completion_tokens"] = wanted["max_tokens"]
        if "stream" in refused:
            body.pop("stream_options", None)
        if "strict" in refused and (form := body.get("response_format")):
            body["response_format"] = form | {"json_schema": form["json_schema"] | {"strict": False}}
        for name, value in self._extra.items():
            merges = name == "chat_template_kwargs" and isinstance(value, dict)
            body[name] = body.get(name, {}) | value if merges else value
        return {name: value for name, value in body.items() if value is not None}

    def _culprit(self, error: Refused, body: Body, is_hosted: bool) -> str | None:
        """The first optional parameter of ours that the complaint names, or else some host's switch."""
        if error.status == 403 and "logprobs" in body and "logprobs" in error.said:  # As OpenAI has it.
            return None if "logprobs" in self._extra else "logprobs"
        if error.status not in (400, 422, 501):
            return None
        optional = [*_CONSEQUENCES, *_SWITCHES, *(["max_tokens"] if _UNKNOWN.search(error.said) else [])]
        ours = [name for name in optional if name in body and name not in self._extra]
        named = {
            found.start(): name
            for name in ours
            if (found := re.search(rf"\b(?:{_ALSO_CALLED.get(name, name)})", error.said, re.IGNORECASE))
        }
        suspects = [
            name for name in (*_HOSTED_SWITCHES, "chat_template_kwargs") if is_hosted and name in ours
        ]
        return named[min(named)] if named else next(iter(suspects), None)


class Caps:
    """Remembers a limit on the reply alone. What a context leaves differs from prompt to prompt."""

    def __init__(self) -> None:
        self._ceiling: int | None = None

    def call(self, wanted: int, send: Callable[[int], Completion]) -> Completion:
        cap, ceiling = min(wanted, self._ceiling or wanted), None
        for refusals in count():
            try:
                completion = send(cap)
                break
            except Overlong as error:
                stated = _stated_room(error.said, cap) if refusals < READINGS else None
                cap = cap // 2 if stated is None else stated
                if cap < LEAST_ROOM:
                    raise
                if not _ABOUT_THE_PROMPT.search(error.said):
                    ceiling = cap
        self._ceiling = ceiling or self._ceiling
        return completion


def sampling(request: Request, dialect: Dialect, family: Format) -> Body:
    body: Body = {"temperature": request.temperature, "seed": request.seed % SEED_RANGE}
    body |= keep_tags(dialect, family) | dialect.no_penalties
    return body | dialect.plain_sampling if request.temperature else body


def cap_in(body: Body) -> int | None:
    return next((body[name] for name in CAPS if type(body.get(name)) is int and body[name] > 0), None)


def keep_tags(dialect: Dialect, family: Format) -> Body:
    if dialect is LLAMA_CPP:
        return {"preserved_tokens": _SPECIAL_TOKEN.findall(family.open + family.close + family.reply_open)}
    return dialect.keep_tags


def options(request: Request, is_chat: bool) -> Body:
    body: Body = {"stop": list(request.stop)} if request.stop else {}
    if request.logprobs:
        body["logprobs"] = True if is_chat else 1
    # Unless it streams, llama.cpp leaves out the log-probabilities of the last tokens before a stop.
    return body | STREAMED if request.stop_loops or (request.logprobs and request.stop) else body


def switches(think: bool, dialect: Dialect, template_options: Body) -> Body:
    body = dict(_HOSTED_SWITCHES) if dialect is HOSTED and not think else {}
    return body | {"chat_template_kwargs": template_options} if template_options else body


def chat(request: Request, dialect: Dialect, template_options: Body) -> Body:
    body = {"messages": for_openai(request.messages)} | switches(request.thinking, dialect, template_options)
    if request.tools:
        body["tools"] = list(request.tools)
    if request.schema is not None:
        schema = {"name": "reply", "schema": dict(request.schema), "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body


def explanation(body: Any) -> str:
    """The words of an error, out of the several shapes that servers give it."""
    if isinstance(body, list):
        return " ".join(map(explanation, body))
    if not isinstance(body, dict):
        return "" if body is None else str(body)
    # Not `input`, in which a validation error repeats the request.
    fields = ("param", "loc", "error", "message", "msg", "detail")
    return ": ".join(filter(None, (explanation(body.get(field)) for field in fields)))


def quoted(said: str) -> str:
    said = " ".join(said.split())
    said = said if len(said) <= QUOTED_CHARACTERS else said[:QUOTED_CHARACTERS] + " [...]"
    return f' ("{said}")' if said else ""


def refusal(url: str, status: int, said: str, key_cure: str) -> UserError:
    is_overlong = _TOO_LONG.search(said) or (
        _CAP.search(said) and _TOO_HIGH.search(said) and not _TOO_LOW.search(said)
    )
    if status == 413 or (status in (400, 422) and is_overlong):
        message = (
            f"A request does not fit the context of the model at {url}{quoted(said)}. "
            "Shorten the problem, or serve the model with a longer context."
        )
        is_of_bytes = status == 413 and "token" not in said.lower()  # A lower cap would not meet that limit.
        return TooLong(message) if is_of_bytes else Overlong(message, status, said)
    if status in (400, 403, 422) and _FLAGGED.search(said):
        return Flagged(
            f"The server at {url} refuses a request{quoted(said)}. Remove the problem, or reword it."
        )
    if status in (401, 403):
        cure = key_cure
    elif status < 400:
        cure = (
            "A redirect is not followed, as it could take a key elsewhere. Give the address that it leads to."
        )
    elif status in (404, 405):
        cure = "Check the model's name, and the address: it usually ends in /v1."
    elif status in (402, 429):
        cure = "Check your quota, lower `concurrency` or raise `retries`, and run the command again."
    elif status >= 500 or status in (408, 409):
        cure = TRY_LATER
    else:
        cure = "Change the setting that it names; `extra_body` sets or removes any parameter."
    kind = Failed if status in (408, 409, 429) or (status >= 500 and status != 501) else Refused
    return kind(f"The server at {url} answered with status {status}{quoted(said)}. {cure}", status, said)


def _stated_room(said: str, cap: int) -> int | None:
    """A lower cap, from the figures in a server's complaint."""
    said = _THOUSANDS.sub("", said)
    figures = {int(number) for number in _NUMBER.findall(said)}
    if found := _PROMPT_TOKENS.search(said):
        prompt = int(found[1])
    else:  # A total may be given, and no more.
        prompt = max(max(figures, default=0) - cap, 0) if re.search("requested|total", said, re.I) else 0
    limits = {figure for figure in figures - {prompt} if figure < prompt + cap}
    # The cap itself is the limit only where the two are equal.
    limit = max(limits - {cap} or limits, default=None)
    return None if limit is None else limit - prompt


class _Choice(BaseModel):
    message: dict[str, Any] | None = None
    text: str | None = None
    finish_reason: str | None = None
    logprobs: Any = None
    error: Any = None


class _Answer(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: Any = None
    error: Any = None


def read_completion(
    body: Any,
    cap: int | None,
    note: Callable[[str], None],
    context: int | None = None,
    read: Callable[[str], str] = to_think_tags,
    stop: Sequence[str] = (),
) -> Completion:
    """`read` gives a text its `<think>` tags."""
    answer = _Answer.model_validate(body)
    choice = answer.choices[0]
    reason = known_reason(choice.finish_reason or "")
    if answer.error or choice.error or reason == "error":
        raise ValueError("the server broke off")
    if _cut_at(choice, stop):
        reason = "stop"
    prompt_tokens, tokens, thinking_tokens = read_usage(answer.usage)
    if cap and context and prompt_tokens and prompt_tokens < context:
        cap = min(cap, max(context - prompt_tokens, tokens or 0))
    cut_off = reason == "length" if reason else bool(tokens and cap and tokens >= cap)
    if reason == "content_filter" or (choice.message or {}).get("refusal"):
        note("stopped a reply under its content policy. Such a reply counts as empty.")
        written = _whole_text(choice, read, cut_off=True) if choice.message or choice.text else ""
        text, reason = thinking.as_fragment(written), "content_filter"
    else:
        text, reason = _whole_text(choice, read, cut_off), "length" if cut_off else "stop"
        text = text.rstrip("\ufffd") if cut_off else text  # The cap may fall inside a character.
    return Completion(
        text,
        # A server that does not count may report 0.
        tokens=tokens or (None if text else tokens),
        thinking_tokens=thinking_tokens,
        prompt_tokens=prompt_tokens,
        # Servers end a reply at their own limit, and say only "length".
        max_tokens=min(cap, tokens) if cut_off and cap and tokens else cap,
        finish_reason=reason,
        thinking_open=thinking.begins_inside(text),
        logprob=_sum_of(choice.logprobs, stop),
    )


def _cut_at(choice: _Choice, stop: Sequence[str]) -> bool:
    """For a server that wrote past a stop."""
    text = choice.message.get("content") if choice.message else choice.text
    if not isinstance(text, str) or (end := _first_stop(text, stop)) == len(text):
        return False
    choice.text = text[:end]
    choice.message = choice.message and choice.message | {"content": choice.text}
    return True


def _first_stop(text: str, stop: Sequence[str]) -> int:
    return min((text.index(each) for each in stop if each in text), default=len(text))


def _sum_of(logprobs: Any, stop: Sequence[str]) -> float | None:
    """Without the end token, and those of a stop. llama.cpp lists a token that it did not send as empty."""
    with suppress(AttributeError, KeyError, TypeError):
        listed = logprobs.get("content") or ()  # As in a chat, and always at llama.cpp.
        tokens = [each["token"] for each in listed] or logprobs["tokens"]
        values = [each["logprob"] for each in listed] or logprobs["token_logprobs"]
        count = bisect_right(list(accumulate(map(len, tokens))), _first_stop("".join(tokens), stop))
        while count and tokens[count - 1] in ("", *END_TOKENS):
            count -= 1
        if tokens and math.isfinite(total := sum(values[:count], 0.0)):
            return total
    return None


def _whole_text(choice: _Choice, read: Callable[[str], str], cut_off: bool) -> str:
    if not choice.message:
        if choice.text is None:
            raise ValueError("a choice has neither a message nor a text")
        return read(choice.text)
    thoughts, reply = thinking.thoughts_and_reply(choice.message, _text)
    try:
        reply = with_calls_as_text(choice.message, read(reply))
    except (AttributeError, TypeError):
        raise ValueError("the tool calls are malformed") from None
    if (
        cut_off and not reply.strip()
    ):  # The server calls it all thinking, so a closing tag in it ends nothing.
        thoughts = thoughts.replace(thinking.CLOSE, "")
    text = thinking.with_thinking(thoughts, reply)
    if thoughts.strip() and not reply.strip() and not cut_off:
        return f"{text}\n{thinking.CLOSE}\n"  # The thinking is whole, and the reply is empty.
    last = reply if reply.strip() else thoughts
    # What is cut off may be continued, so the break between two paragraphs must stay.
    return text.rstrip() + last[len(last.rstrip()) :] if cut_off and thoughts.strip() else text


def _text(content: Any) -> str:
    if content is not None and not isinstance(content, str):
        raise ValueError("the content is not text")
    return content or ""
