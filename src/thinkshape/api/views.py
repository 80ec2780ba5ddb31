"""Results as sentences and tables, which the terminal and a notebook both draw."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from thinkshape.analysis.outcomes import cause_of
from thinkshape.analysis.spending import Spending, spent
from thinkshape.analysis.tables import name_columns, result_cells
from thinkshape.analysis.wording import standing
from thinkshape.methods import TAG_METRICS
from thinkshape.reporting.spending import SpendingView, costliest_cells
from thinkshape.runs.records import Output

IDS_SHOWN = 8
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_UNKNOWN = "They are unknown, and counted here as wrong."
_ENDINGS = {
    "length": ", and was cut off",
    "error": ", and the call failed",
    "content_filter": ", and was refused",
}
_COUNTS = {
    "ungraded": "output(s) have no reference answer, and are left out of accuracy and reward.",
    "empty_replies": "output(s) have an empty reply, and count as wrong.",
    "timeouts": f"answer check(s) came to no verdict. {_UNKNOWN}",
    "failed_calls": f"output(s) are of calls that failed. {_UNKNOWN}",
}


class Heading(NamedTuple):
    text: str
    colour: str = ""


class Table(NamedTuple):
    """The first `text_columns` hold text, and the rest numbers. A header may wrap at a line break."""

    rows: Sequence[Mapping[str, str]]
    text_columns: int = 0

    @property
    def headers(self) -> list[str]:
        return list(dict.fromkeys(header for row in self.rows for header in row))


Block = str | Heading | Table


def results(rows: Sequence[Mapping[str, Any]]) -> Iterator[Block]:
    names, cells = name_columns(rows), result_cells(rows)
    yield Table(cells, len(names))
    if tagged := [row for row in rows if "candidates" in row]:
        yield Heading("\nTags in each output")
        yield Table([{key: row[key] for key in names} | tag_cells(row) for row in tagged], len(names))
    if any(row["tokens_estimated"] for row in rows):
        yield "~ Estimated from the length of the text, where the file has no token counts."
    for key, sentence in _COUNTS.items():
        if count := sum(row.get(key, 0) for row in rows):
            yield f"{count:,} {sentence}"


def spending(found: Spending) -> Iterator[Block]:
    view = SpendingView.of({"all": found})
    yield from (Heading("\nWhere the tokens go"), Table(view.lengths, 1))
    yield from view.length_notes
    yield from (Heading("\nSpare in hindsight"), Table(view.hindsight, 1))
    yield from view.hindsight_notes
    if costliest := costliest_cells(found):
        yield from (Heading("\nThe costliest outputs"), Table(costliest, len(costliest[0]) - 1))
        yield "`thinkshape show FILE ID` prints one."


def output_facts(output: Output) -> Iterator[str]:
    """What `show` says under an output."""
    completion, found, about = output.completion, spent(output), "~" * (output.completion.tokens is None)
    if output.problem.answer:
        yield f"The reference answer is {output.problem.answer}"
    if output.grade.correct is not None:
        yield "It is right." if output.grade.correct else f"It is not right: {cause_of(output)}."
    yield f"It took {about}{output.billed_tokens:,} tokens{_ENDINGS.get(completion.finish_reason, '')}."
    for tokens, where in (
        (found.loop, "are in a loop"),
        (found.after_answer, "are thinking after its answer first appeared"),
        (completion.discarded_tokens, "were discarded by the decoding"),
    ):
        if tokens:
            yield f"About {tokens:,.0f} of them {where}."
    if completion.calls > 1:
        read = f", which read {completion.prompt_tokens:,} prompt tokens" if completion.prompt_tokens else ""
        yield f"The decoding made {completion.calls:,} calls{read}."


def verdict(found: Mapping[str, Any], with_flips: bool = True) -> Iterator[Block]:
    subject = ""
    if "benchmark" in found:
        subject = f" for {found['after']['name']} against {found['before']['name']} on {found['benchmark']}"
    yield Heading(f"\nVerdict{subject}: {found['verdict'] or 'none'}", _COLOURS.get(found["verdict"], ""))
    yield from filter(None, (found["sentence"], standing(found), *found["warnings"]))
    prompts = found["before"]["prompt_tokens"], found["after"]["prompt_tokens"]
    if subject and None not in prompts:  # `compare` has them in its table.
        yield "Prompts are not in that ratio: {:,.0f} tokens before, and {:,.0f} after.".format(*prompts)
    if with_flips:
        yield from _flips(found)
    controls = found.get("controls", [])
    yield from (Heading(control["sentence"]) for control in controls if control["as_well"])
    if controls and not any(control["as_well"] for control in controls):
        yield f"None of the {len(controls):,} cheaper control(s) did as well."
    for other in found.get("others", []):  # The table has their verdicts, but not what casts doubt on them.
        warnings = [warning for warning in other["warnings"] if warning not in found["warnings"]]
        if warnings or any(other["unknown"]["after"].values()):
            yield f"For {other['name']}: {other['verdict'] or 'none'}. {other['sentence']}"
        yield from warnings


def _flips(found: Mapping[str, Any]) -> Iterator[str]:
    for direction, whose in (("lost", "after"), ("gained", "before")):
        if flips := found["flipped"][direction]:
            yield f"{len(flips):,} {direction}, by what is wrong {whose}:"
        for cause, count in found["causes"][direction].items():
            ids = [flip["id"] for flip in flips if flip["cause"] == cause][:IDS_SHOWN]
            if count:
                more = f" and {count - IDS_SHOWN:,} more" if count > IDS_SHOWN else ""
                yield f"  {cause}, {count:,}: {', '.join(ids)}{more}"


def estimate(cost: Mapping[str, Any]) -> Iterator[Block]:
    yield Table([estimate_cells(cost)])
    yield "No call was made. Saved calls are not counted. The worst case has every retry and continuation."


def usage(paid: Mapping[str, int] | None, whose: str = "") -> Iterator[str]:
    if paid and paid["calls"]:
        said = "{calls:,} new call(s){whose} read {prompt_tokens:,} tokens and wrote {completion_tokens:,}."
        yield said.format(whose=whose and f" of {whose}", **paid)


def tag_cells(row: Mapping[str, Any]) -> dict[str, str]:
    return {name.replace("_", " "): "" if row[name] is None else f"{row[name]:.2f}" for name in TAG_METRICS}


def estimate_cells(cost: Mapping[str, Any]) -> dict[str, str]:
    return {
        "calls": f"{cost['calls']:,}",
        "prompt\ntokens": f"~{cost['prompt_tokens']:,}",
        "written tokens\nat most": f"{cost['max_completion_tokens']:,}",
        "worst case:\ncalls": f"{cost['max_calls']:,}",
        "worst case:\ntokens": f"~{cost['max_tokens']:,}",
    }


def as_html(blocks: Iterable[Block]) -> str:
    """The two classes keep a notebook from reading dollar signs as math."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, blocks))}</div>'


def _html(block: Block) -> str:
    if isinstance(block, Heading):
        return f"<p><strong>{escape(block.text)}</strong></p>"
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    head = "".join(f"<th>{escape(header)}</th>" for header in block.headers)
    cells = (
        "".join(f"<td>{escape(row.get(header, ''))}</td>" for header in block.headers) for row in block.rows
    )
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
