"""Where the tokens go, as the tables and sentences that the terminal and the page both show."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from thinkshape.analysis.spending import Spending
from thinkshape.analysis.tables import without_empty_columns

MOST_GROUPS = 20
MOST_NAME_CHARACTERS = 60
HINDSIGHT = (
    "These are shares of all tokens generated. A loop counts from where it starts to repeat, and an overflow "
    "counts whole. The three overlap, and together counts each token once. It is hindsight, and no promise: "
    "`thinkshape tune` measures what can really be saved."
)
_UNKNOWN = {
    "loop": "Loops are unknown for {:.1%} of the tokens, whose text is missing, hidden or discarded.",
    "overflow": "Overflows are unknown for {:.1%} of the tokens, which have no text and no finish_reason.",
    "after_answer": "What follows the answer is unknown for {:.1%} of the tokens, whose outputs have no "
    "short answer, or whose thinking is missing, hidden or discarded.",
}

Cells = dict[str, str]


class SpendingView(NamedTuple):
    """Both tables have a row for each model, and under it one for each of its groups."""

    lengths: list[Cells]
    length_notes: list[str]
    hindsight: list[Cells]
    hindsight_notes: list[str]

    @classmethod
    def of(cls, models: Mapping[str, Spending]) -> "SpendingView":
        rows = [row for name, each in models.items() for row in _with_groups(name, each)]
        has_groups = len(rows) > len(models)
        lengths = [{"": name} | _lengths(each, has_groups) for name, each in rows]
        hindsight = [{"": name} | _hindsight(each) for name, each in rows]
        whose = {name: f"{name}: " * (len(models) > 1) for name in models}
        notes = [whose[name] + note for name, each in models.items() for note in _left_out(each)]
        unknown = [
            whose[name] + note.format(each.unknown_shares[kind])
            for name, each in models.items()
            for kind, note in _UNKNOWN.items()
            if kind in each.unknown_shares
        ]
        priced = _priced(next(iter(models.values())))
        return cls(
            without_empty_columns(lengths),
            [*priced, *notes],
            without_empty_columns(hindsight),
            [HINDSIGHT, *unknown],
        )


def costliest_cells(spending: Spending) -> list[Cells]:
    """The last column has the tokens, and the others text."""
    about = "~" * spending.total_estimated
    rows = [
        {"id": each.id, "model": _short(each.model), "group": _short(each.group)}
        | {"why": "loop" if each.loops else "overflow" * each.overflows, "tokens": f"{about}{each.tokens:,}"}
        for each in spending.costliest
    ]
    return rows and without_empty_columns(rows)


def _with_groups(name: str, spending: Spending) -> Iterator[tuple[str, Spending]]:
    yield name, spending
    for group, each in list(spending.groups.items())[:MOST_GROUPS]:
        yield f"  {_short(group)}", each


def _short(name: str) -> str:
    return name if len(name) <= MOST_NAME_CHARACTERS else f"{name[:MOST_NAME_CHARACTERS]}…"


def _lengths(spending: Spending, has_groups: bool) -> Cells:
    def tokens(count: int | None) -> str:
        return "" if count is None else f"{'~' * spending.total_estimated}{count:,}"

    return {
        "n": f"{spending.n:,}",
        "accuracy": f"{spending.accuracy:.1%}" if has_groups and spending.accuracy is not None else "",
        "tokens": tokens(spending.total_tokens),
        "median": tokens(spending.median_tokens),
        "p90": tokens(spending.p90_tokens),
        "p99": tokens(spending.p99_tokens),
        "cost": _money(spending, spending.cost),
        "of it,\nprompts": _money(spending, spending.prompt_cost),
    }


def _hindsight(spending: Spending) -> Cells:
    def share(value: float | None, kind: str) -> str:
        return "unknown" if value is None else f"{'≥' * (kind in spending.unknown_shares)}{value:.1%}"

    return {
        "in loops": share(spending.loop_token_share, "loop"),
        "in\noverflows": share(spending.overflow_token_share, "overflow"),
        "thinking after\nthe answer": share(spending.after_answer_share, "after_answer"),
        "together": share(spending.hindsight_share, "hindsight"),
        "cost": _money(spending, spending.hindsight_saving),
    }


def _money(spending: Spending, amount: float | None) -> str:
    return "" if amount is None else "~" * spending.total_estimated + spending.prices.money(amount)


def _priced(spending: Spending) -> Iterator[str]:
    output, prompt, sign = spending.prices
    if output is not None:
        prompts = ". Prompts are not priced." if prompt is None else f", and {sign}{prompt:g} for prompts."
        yield f"Costs are at {sign}{output:g} for a million output tokens{prompts}"


def _left_out(spending: Spending) -> Iterator[str]:
    if spending.prices.prompt is not None and spending.uncounted_prompts:
        yield f"The cost leaves out {spending.uncounted_prompts:,} prompt(s) with no token count."
    if (more := len(spending.groups) - MOST_GROUPS) > 0:
        yield f"These are the costliest groups. `score --json` also has the other {more:,}."
