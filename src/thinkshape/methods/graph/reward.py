"""The two rewards of the graph method: GoT-R1's own, and ours, which pays for a graph only as a gate."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from thinkshape.core import thinking
from thinkshape.mermaid import FoundGraph, Graph, GraphError, find_graph, parse_graph
from thinkshape.mermaid.finder import GRAPH_MARK
from thinkshape.mermaid.graph import topological_order
from thinkshape.methods.base import Attempt, option_text
from thinkshape.methods.graph.solution import without_notes
from thinkshape.methods.graph.steps import Step, given_numbers
from thinkshape.tasks.base import Problem
from thinkshape.text import content_words, false_equations, read_calculations, read_value

# A reward is the weighted sum of its terms: for "paper", GoT-R1's equation 4, with w1 to w4 in this order.
WEIGHTS = {
    "guarded": {"task": 1.0, "graph": 0.3, "format": 0.2, "length": -0.05},
    "paper": {"task": 0.1, "graph": 0.1, "format": 0.1, "length": -0.05},
}
# Raise one with any change that can alter a score. The key is the reward, and whether it has step credit.
REVISIONS = {("guarded", True): 3, ("guarded", False): 2, ("paper", True): 2, ("paper", False): 1}
CHECKS = (
    "parse",
    "size",
    "cycle",
    "empty_node",
    "repeated_node",
    "dead_end",
    "false_equation",
    "answer",
    "question",
    "prose",
)
MAX_GRAPH_CHARACTERS = 8000  # The guarded reward reads no larger graph, so a loop costs little time.
MAX_PROSE_CHARACTERS = 200


@dataclass(frozen=True)
class GraphAttempt(Attempt):
    """`found` is the graph's text, and `graph` is None unless it parses. Cut-off thinking has neither."""

    found: FoundGraph | None
    graph: Graph | None

    @classmethod
    def of(cls, attempt: Attempt, guarded: bool) -> "GraphAttempt":
        found = find_graph(attempt.parts.thinking) if attempt.parts.closed else None
        try:
            graph = parse_graph(found.source) if found and not (guarded and _is_too_large(found)) else None
        except GraphError:
            graph = None
        return cls(**vars(attempt), found=found, graph=graph)


def _is_too_large(found: FoundGraph) -> bool:
    return len(found.source) > MAX_GRAPH_CHARACTERS


# The published reward. The paper names the terms and gives no formulas, so these are our reading.


def paper_terms(attempt: GraphAttempt, step_credit: bool) -> dict[str, float]:
    """R_task, R_graph, R_fmt and P_len of GoT-R1's equation 4."""
    has_header = attempt.found is not None and attempt.found.has_header
    return {
        "task": 1.0 if attempt.verdict.correct else 0.5 * (step_credit and _share_of_steps(attempt)),
        "graph": _paper_graph(attempt.graph.without_markers()) if attempt.graph else 0.0,
        "format": 0.5 * attempt.parts.closed + 0.5 * has_header,
        "length": attempt.share_of_cap,
    }


def _paper_graph(graph: Graph) -> float:
    """R_graph: the mean of parsability (1, since it parsed), sparsity and non-linearity."""
    edges = set(graph.edges)
    n, m = len(graph.nodes), len(edges)
    sparsity = min(1, n / 3, 20 / n) * (min(1, 2 * n / m) if m else 1) if n else 0.0
    children, parents = Counter(source for source, _ in edges), Counter(target for _, target in edges)
    branches = n - len(parents) >= 2 or max(children.values(), default=0) >= 2
    merges = max(parents.values(), default=0) >= 2
    non_linearity = 0.5 * branches + 0.5 * merges
    return (1 + sparsity + non_linearity) / 3


def _share_of_steps(attempt: GraphAttempt) -> float:
    """The share of the reference solution's intermediate values that a true equation in some node reaches."""
    if attempt.graph is None or not (wanted := _intermediate_values(attempt.problem)):
        return 0.0
    equations = (found for label in set(attempt.graph.nodes.values()) for found in read_calculations(label))
    return len(wanted & {found.value for found in equations if found.result and found.holds}) / len(wanted)


@lru_cache(maxsize=1024)
def _intermediate_values(problem: Problem) -> frozenset[Fraction]:
    parts = thinking.split(problem.trace if problem.trace and problem.task.has_answer else "")
    draft, reply = (
        {found.value for found in read_calculations(without_notes(text)) if found.result and found.holds}
        for text in (parts.thinking, parts.reply or "")
    )
    # A reply that shows its work is the tidier solution.
    values = reply if len(reply) >= min(2, len(draft)) else draft
    return frozenset(values - {read_value(problem.answer)})


# The guarded reward. Rules cannot tell sense from nonsense, so a graph earns all of its term or none.


def guarded_terms(attempt: GraphAttempt, step_credit: bool, failed: set[str]) -> dict[str, float]:
    correct, prose = attempt.verdict.correct, attempt.found.prose if attempt.found else attempt.parts.thinking
    has_thought = any(map(str.isalnum, prose)) or bool(attempt.graph and attempt.graph.has_real_label)
    return {
        "task": 1.0 if correct else 0.25 * (step_credit and _share_of_steps(attempt)),
        "graph": float(correct and not failed),
        "format": attempt.guarded_format(has_thought),
        "length": attempt.guarded_length,
    }


def failed_checks(attempt: GraphAttempt) -> set[str]:
    """Those of CHECKS that the graph fails. One that does not parse, or is too large, is read no further."""
    if not (attempt.found and attempt.found.has_header and attempt.graph):
        return {"size" if attempt.found and _is_too_large(attempt.found) else "parse"}
    problem, given = attempt.problem, attempt.verdict.answer or ""
    failed = graph_faults(
        attempt.graph, problem, [given, problem.answer] if attempt.verdict.correct else [given]
    )
    is_wordy = _prose_characters(attempt.found, attempt.graph) > MAX_PROSE_CHARACTERS
    return failed | ({"prose"} if is_wordy else set())


def graph_faults(whole: Graph, problem: Problem, answers: Sequence[str]) -> set[str]:
    """The checks that the nodes and edges fail. The last node must show one of `answers`."""
    graph, question = whole.without_markers(), problem.question
    labels, last = graph.labels, graph.sinks
    wordings = [wording(label) for label in labels.values() if label]
    clues = _clues("\n".join(labels.values()))
    fails = {
        "cycle": topological_order(whole) is None,
        "empty_node": not labels or not all(any(map(str.isalnum, label)) for label in labels.values()),
        "repeated_node": len(set(wordings)) < len(wordings),
        "dead_end": len(last) > 1,
        "false_equation": any(false_equations(label, question) for label in labels.values()),
        "answer": bool(problem.answer) and not any(shows_answer(labels[n], answers, question) for n in last),
        "question": not any(clues & _turn_clues(turn["content"] or "") for turn in problem.messages[::-1]),
    }
    return {check for check, has_failed in fails.items() if has_failed}


def wording(label: str) -> str:
    """The same for two labels that repeat each other."""
    return "".join(label.casefold().split()).rstrip(".。")


def shows_answer(label: str, answers: Sequence[str], question: str) -> bool:
    """Notation varies, so it is enough to show the answer's value, its numbers, or else a word of it."""
    step, shown = Step.read(label), set[Fraction]().union(*_numbers(label))
    for answer in filter(None, [*answers, option_text(question, answers[0])]):
        numbers = _numbers(answer)
        has_numbers = bool(numbers) and all(readings & shown for readings in numbers)
        has_word = not numbers and (_letters(answer) & _letters(label) or content_words(answer) & step.words)
        is_inside = not answer.isascii() and answer in label  # Korean joins endings to a word.
        has_value = step.holds_answer(answer) or read_value(answer) in step.numbers
        if has_numbers or has_word or is_inside or has_value:
            return True
    return False


def _clues(text: str) -> set[Fraction | str]:
    """Its numbers, words and variables. A graph must share one with the conversation."""
    variables = {letter for letter in _letters(text) if letter.islower()} - {"a"}
    return set[Fraction | str]().union(*_numbers(text), content_words(text), variables)


@lru_cache(maxsize=1024)
def _turn_clues(turn: str) -> set[Fraction | str]:
    return _clues(turn) | given_numbers(turn)


def _numbers(text: str) -> list[set[Fraction]]:
    """What each number may mean: 1,250 is 1250, or 1.25, or a list of two."""
    text = unicodedata.normalize("NFKC", re.sub("[⁰¹²³⁴-⁹]+", r" \g<0>", text))
    numbers = []
    for written in re.findall(r"\d{1,40}(?:(?:[.,]|\{,\}|[ '’](?=\d{3}\b))\d{1,40}){0,8}", text):
        runs = re.findall(r"\d+", written)
        readings = {f"{''.join(runs[:-1])}.{runs[-1]}"} if len(runs) > 1 else set()
        readings |= {"".join(runs)} if len(runs) == 1 or len(runs[-1]) == 3 else set()
        numbers.append(set(map(Fraction, readings.union([] if "." in written else runs))))
    return numbers


def _letters(text: str) -> set[str]:
    """Those that stand alone, as variables and options do."""
    return set(re.findall(r"(?<![A-Za-z'’])[A-Za-zα-ω](?![A-Za-z])", text))


def _prose_characters(found: FoundGraph, graph: Graph) -> int:
    """Thinking beside the graph, in its comments, and between its lines."""
    inside = re.findall(r"%%.*", found.source)
    if "line of prose" in graph.repairs:
        inside += [line for line in found.source.splitlines()[1:] if not GRAPH_MARK.search(line)]
    return len(found.prose) + sum(map(len, inside))
