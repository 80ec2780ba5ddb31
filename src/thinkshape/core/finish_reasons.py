"""Why a completion ended, in the words of many servers."""

from thinkshape.core import thinking

CUT_OFF = (
    "length",
    "max_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "model_length",
    "model_context_window_exceeded",
)
BROKEN_OFF = ("abort", "error", "insufficient_system_resource")
# These are beginnings: some servers add the ground, as in "content_filter: RECITATION".
WITHHELD = ("content_filter", "refusal", "safety", "sensitive", "recitation")


def as_fragment(text: str) -> str:
    """What got through is kept as thinking, so that it is never graded or trained on."""
    return thinking.join(text.replace(thinking.OPEN, "").replace(thinking.CLOSE, ""), "")
