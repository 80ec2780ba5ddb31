"""Problems with traces in, checked training rows out."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thinkshape.core.errors import Rejected, UserError
from thinkshape.core.grading import judge
from thinkshape.core.types import Method, Problem, Verifier
from thinkshape.data.files import write_jsonl
from thinkshape.methods.registry import prompt_for
from thinkshape.pipeline.records import problem_fields
from thinkshape.progress import progress_bar


def rejected_path(out: Path) -> Path:
    return out.with_name(f"{Path(out.name.removesuffix('.gz')).stem}.rejected.jsonl")


def annotate(
    problems: Sequence[Problem], method: Method, verifier: Verifier | None, out: Path
) -> dict[str, Any]:
    """Write the kept rows to `out` and the rejected ones beside it, and count them."""
    prompt = prompt_for(method, verifier)
    kept, rejected = [], []
    with progress_bar("annotate", len(problems), "problem") as bar:
        for problem in problems:
            fields = problem_fields(problem)
            try:
                target = {"role": "assistant", "content": _checked_target(problem, method, verifier)}
                kept.append(fields | {"messages": [*prompt.messages(problem), target]})
            except Rejected as rejection:
                why = {"reason": rejection.reason, "detail": rejection.detail}
                rejected.append(fields | {"trace": problem.trace} | why)
            bar.update()
    write_jsonl(rejected_path(out), rejected)
    write_jsonl(out, kept)
    reasons = Counter(row["reason"] for row in rejected)
    return {"read": len(problems), "kept": len(kept), "rejected": dict(reasons.most_common())}


def describe_yield(summary: dict[str, Any]) -> str:
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in summary["rejected"].items())
    return f"kept {summary['kept']:,} of {summary['read']:,}" + (
        f" (rejected for {reasons})" if reasons else ""
    )


def _checked_target(problem: Problem, method: Method, verifier: Verifier | None) -> str:
    target = method.annotate(problem, None)
    if not isinstance(target, str):
        raise UserError(
            f"{type(method).__name__}.annotate returned {type(target).__name__} for problem {problem.id}. "
            "Return the completion as text, or raise thinkshape.Rejected."
        )
    verdict = judge(problem, target, verifier)
    if not verdict.correct:
        raise Rejected("wrong reply", f"it gives {verdict.answer!r}, and the reference is {problem.answer!r}")
    return target
