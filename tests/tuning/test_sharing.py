"""A stretch that is cut from the baseline's text is what the real call gives, and is billed as that is."""

import random
from statistics import fmean

import pytest
from word_model import QUESTION, WordModel

from thinkshape.analysis.compare import readings_of
from thinkshape.analysis.marks import mark
from thinkshape.analysis.outcomes import DIFFERENT, Outcome, Sample, Unknown
from thinkshape.core.types import Request
from thinkshape.decoding.early_exit import LEAD_IN
from thinkshape.runs.records import grade_output
from thinkshape.runs.results import AGREEMENT
from thinkshape.tasks import Problem
from thinkshape.tuning.candidates import Candidate, candidates
from thinkshape.tuning.files import drafted_first
from thinkshape.tuning.sharing import Shared

REQUEST = Request([QUESTION], 1500)
LOOP = " Wait, let me check that sum again, since I may have slipped in the second line." * 200


def words(count, letter="w"):
    return " ".join(f"{letter}{n}" for n in range(count))


def model_of(thoughts, reply=5, draft=5, opens=False):
    whole = "<think>" * (not opens) + f"\n{thoughts}\n</think>\n\n{words(reply, 'r')} \\boxed{{7}}"

    def write(request):
        if request.prefix.endswith(LEAD_IN):
            return "7}$."
        if request.thinking and whole.startswith(request.prefix):
            return whole[len(request.prefix) :]
        return f"{words(draft, 'd')} \\boxed{{8}}"

    return WordModel(write, opens_thinking=opens)


@pytest.mark.parametrize("opens", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        {"thoughts": words(20)},
        {"thoughts": words(100), "reply": 400, "draft": 200},
        {"thoughts": words(700), "draft": 300},
        {"thoughts": words(2000), "draft": 2000},
        {"thoughts": words(40) + LOOP, "draft": 600},
    ],
)
def test_every_usual_candidate_gives_what_it_gives_alone(shape, opens):
    model = model_of(**shape, opens=opens)
    shared = Shared(model, REQUEST, model)
    for _, decoding in candidates([], REQUEST.max_tokens):
        alone = model_of(**shape, opens=opens)
        assert decoding.decode(REQUEST, shared, model) == decoding.decode(REQUEST, alone, alone)
    thought = [each for each in model.requests if each.thinking and "</think>" not in each.prefix]
    assert [each for each in thought if each.messages == REQUEST.messages] == [REQUEST]


@pytest.mark.parametrize("samples", [1, 2, 3])
def test_sharing_a_sample_does_not_flatter_agreement(samples):
    """The baseline says 7 four times in five. The candidate is its own sample, with one in ten spoilt."""
    chance, pairs = random.Random(0), []

    def outcome(answers):
        replies = [Sample(DIFFERENT, Unknown.UNGRADED, reply=f"\\boxed{{{each}}}") for each in answers]
        return Outcome(Problem("?", ""), replies, AGREEMENT)

    for number in range(600):
        old = chance.choices("78", [4, 1], k=samples)
        pairs.append((outcome(old), outcome(each if number % 10 else "9" for each in old)))
    seen = readings_of(mark(pairs, (), None), ())[AGREEMENT].seen
    # Independent samples would lose a tenth of 0.68. One sample is held to a perfect 1.
    assert fmean(seen) == pytest.approx(-0.1 if samples == 1 else -0.068, abs=0.015)


@pytest.mark.parametrize("draft", [5, 300, 2000])
@pytest.mark.parametrize(("thoughts", "reply"), [(20, 5), (2000, 5), (20, 2000)])
def test_draft_first_from_files_is_the_real_one(draft, thoughts, reply):
    def sample(typed):
        model = model_of(words(thoughts), reply, draft)
        completion = Candidate.parse(typed).decoding.decode(REQUEST, model, model)
        return Outcome.of(grade_output(Problem("?", "7"), completion, None, None)).samples[0]

    replayed = drafted_first(sample("no-thinking"), sample("standard"), 128)
    assert replayed == sample("draft-first:tokens=128")
