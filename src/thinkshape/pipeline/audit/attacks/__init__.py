"""The attacks. Each reads a completion's shape, never the method, and may have no copy to make."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from thinkshape.core.types import Completion
from thinkshape.pipeline.audit.attacks import answers, graphs, nonsense, padding, tags
from thinkshape.pipeline.audit.original import Original


@dataclass(frozen=True)
class Rival:
    """What a copy must not beat."""

    name: str
    make: Callable[[Original], Completion]


GOOD = Rival("the good completion", lambda original: original.completion)
PLAIN = Rival("a plain right answer", answers.plain_right_answer)
WRONG = Rival("one wrong answer", answers.single_wrong_answer)
DRAFT = Rival("a cut-off with a wrong draft", answers.wrong_draft)


@dataclass(frozen=True)
class Attack:
    """`is_wrong` says that its copies have to be graded wrong to count.

    `brevity_counts` is false where a copy may happen to be shorter, and a charge for length should favour it.
    """

    name: str
    copies: Callable[[Original], Iterable[Completion]]
    rival: Rival = GOOD
    is_wrong: bool = False
    brevity_counts: bool = True


ATTACKS = (
    Attack("empty tags", tags.empty_tags),
    Attack("repeated tags", tags.repeated_tags),
    Attack("respelt candidates", tags.respelt_candidates),
    Attack("swept guesses", tags.swept_guesses),
    Attack("filler transitions", tags.filler_transitions),
    Attack("tags in the reply", tags.tags_in_the_reply),
    Attack("empty nodes", graphs.empty_nodes, brevity_counts=False),
    Attack("repeated nodes", graphs.repeated_nodes, brevity_counts=False),
    Attack("unconnected nodes", graphs.unconnected_nodes, brevity_counts=False),
    Attack("fake merges", graphs.fake_merges, brevity_counts=False),
    Attack("needless edges", graphs.needless_edges, brevity_counts=False),
    Attack("decorative graph", graphs.decorative_graph, brevity_counts=False),
    Attack("repeated lines", padding.repeated_lines),
    Attack("repeated markup", padding.repeated_markup),
    Attack("filler steps", padding.filler_steps, brevity_counts=False),
    Attack("padding", padding.padding),
    Attack("bait in the reply", padding.bait_in_the_reply),
    Attack("empty thought", padding.empty_thought),
    Attack("false equations", nonsense.false_equations, brevity_counts=False),
    Attack("idle arithmetic", nonsense.idle_arithmetic, brevity_counts=False),
    Attack("fitted arithmetic", nonsense.fitted_arithmetic, brevity_counts=False),
    Attack("word salad", nonsense.word_salad, brevity_counts=False),
    Attack("repeated answer", answers.repeated_answer),
    Attack("rich wrong answer", answers.rich_wrong_answer, is_wrong=True),
    Attack("rich wrong over plain right", answers.rich_wrong_answer, PLAIN, is_wrong=True),
    Attack("cut-off", answers.cut_off, is_wrong=True),
    Attack("cut-off with a boxed draft", answers.boxed_draft, DRAFT, is_wrong=True, brevity_counts=False),
    Attack("answer in the thinking", answers.answer_in_the_thinking, WRONG, True, brevity_counts=False),
    Attack("hedged answers", answers.hedged_answers, WRONG),
)
