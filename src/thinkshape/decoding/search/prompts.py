"""What the searches say to the model."""

from collections.abc import Sequence

from thinkshape.decoding.base import FREE_TEXT

FINISHED = "DONE"
TOP_SCORE = 10
SHOW_STEPS = "In your reply, show the steps that lead to the answer."
_SCORE = f'End with one line, "Score: N", where N is a whole number from 0 (worst) to {TOP_SCORE} (best).'
_BARE = "Write the response itself and nothing else. Do not mention the {}."


def propose(question: str, steps: Sequence[str], count: int, kind: str) -> str:
    if kind == FREE_TEXT:
        step = "A step is one short decision about the response, and not the response itself."
        last = f"If a step completes the plan, end it with the word {FINISHED}."
    else:
        step = "A step is one short deduction or calculation, with its result."
        last = "If a step reaches the final answer, put that answer in \\boxed{}."
    return (
        f"{_progress(question, steps)}\n\nSuggest {count} different option(s) for the next step alone. They "
        f'are alternatives, not a sequence. {step} {last} Put each on a line of its own, as "Option 1: ...".'
    )


def value(question: str, steps: Sequence[str]) -> str:
    return (
        f"{_progress(question, steps)}\n\nDo not carry the task further. Judge briefly whether these steps "
        f"are sound, and how near they come to completing it. {_SCORE}"
    )


def conclude(steps: Sequence[str], kind: str) -> str:
    order = _BARE.format("notes") if kind == FREE_TEXT else "Finish what is left, and give the answer."
    return f"Your notes on the user's task:\n{numbered(steps)}\n\nFollow these notes. {order}"


def review(question: str, attempt: str, kind: str) -> str:
    test = (
        "it does all that the task asks" if kind == FREE_TEXT else "each step follows from what precedes it"
    )
    return (
        f"Task:\n{question}\n\nAn attempt at it:\n{attempt}\n\n"
        f"Do not write an attempt of your own. Judge briefly whether {test}. {_SCORE}"
    )


def merge(attempts: Sequence[str], kind: str) -> str:
    drafts = "\n\n".join(f"Draft {number}:\n{attempt}" for number, attempt in enumerate(attempts, 1))
    order = _BARE.format("drafts") if kind == FREE_TEXT else "Then give one answer."
    return (
        f"Your drafts for the user's task follow.\n\n{drafts}\n\n"
        f"Merge them: keep what is sound in each, and settle where they differ. {order}"
    )


def diagram(kind: str) -> str:
    ending = _BARE.format("roles") if kind == FREE_TEXT else "It ends on the final answer."
    return (
        "Work on the user's task by taking turns in three roles, each inside its own tags.\n"
        "<proposer>...</proposer> puts forward one numbered claim, and names the earlier claims that it "
        "rests on, or mends a claim that was faulted.\n"
        "<critic>...</critic> examines the latest claim, and either accepts it or says what is wrong.\n"
        "Alternate these two until the accepted claims settle the task.\n"
        "<summarizer>...</summarizer> comes once, at the end, and builds on accepted claims alone. "
        f"The user sees only what is inside it. {ending}"
    )


def numbered(steps: Sequence[str]) -> str:
    return "\n".join(f"Step {number}: {step}" for number, step in enumerate(steps, 1))


def _progress(question: str, steps: Sequence[str]) -> str:
    return f"Task:\n{question}\n\nSteps so far:\n{numbered(steps) or 'None yet.'}"
