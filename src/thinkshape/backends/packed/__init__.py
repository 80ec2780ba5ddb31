"""The fast path on a CPU: no padding, and a prefix that several sequences share is computed once.

The model's own code runs. Only its attention is redirected, by the layout that goes with the tokens.
"""

from thinkshape.backends.packed.attention import enable_packing
from thinkshape.backends.packed.blocks import store_in_blocks
from thinkshape.backends.packed.columns import store_by_columns
from thinkshape.backends.packed.decoder import PackedDecoder
from thinkshape.backends.packed.scoring import can_score, score_targets

__all__ = [
    "PackedDecoder",
    "can_score",
    "enable_packing",
    "score_targets",
    "store_by_columns",
    "store_in_blocks",
]
