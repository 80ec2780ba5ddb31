"""The long form of a node: `A@{ shape: rect, label: "Base 10" }`."""

import json
import re

from thinkshape.core.mermaid.entities import decode
from thinkshape.core.mermaid.scanner import Scanner
from thinkshape.core.mermaid.syntax import BLANKS

OPENER = re.compile(rf"{BLANKS}@\{{")
CLOSER = re.compile(r"\s*+\}")
ENTRY = re.compile(
    rf"\s*+(?P<key>\w++){BLANKS}:(?P<gap>{BLANKS})"
    rf"""(?P<value>"[^"]*+"|'[^'\n]*+'|[^,}}"\n]*+){BLANKS}(?:,|(?=[\n}}]))"""
)
_SHAPE_NAMES = """
    anchor bang bolt bow-rect bow-tie-rectangle bpmn-activity bpmn-annotation bpmn-boundary bpmn-data
    bpmn-data-store bpmn-end bpmn-gateway bpmn-intermediate bpmn-start brace brace-l brace-r braces browser
    bucket card choice circ circle cloud collate com-link comment composite console cross-circ
    crossed-circle curv-trap curved-trapezoid cyl cylinder das data-store database datastore db dbl-circ
    decision delay diam diamond directory disk display div-proc div-rect divided-process divided-rectangle
    doc docs document documents double-circle doublecircle event extract f-circ filled-circle flag flip-tri
    flipped-triangle folder fork fr-circ fr-rect framed-circle framed-rectangle h-cyl
    half-rounded-rectangle hex hexagon horizontal-cylinder hourglass icon in-out internal-storage
    inv-trapezoid join junction lean-l lean-left lean-r lean-right lightning-bolt lin-cyl lin-doc lin-proc
    lin-rect lined-cylinder lined-document lined-process lined-rectangle loop-limit manual manual-file
    manual-input notch-pent notch-rect notched-pentagon notched-rectangle note odd out-in paper-tape person
    pill prepare priority proc process processes procs question rect rectangle rounded shaded-process
    sl-rect sloped-rectangle sm-circ small-circle st-doc st-rect stacked-document stacked-rectangle stadium
    start state stop stored-data subproc subprocess subroutine summary tag-doc tag-proc tag-rect
    tagged-document tagged-process tagged-rectangle terminal text trap-b trap-t trapezoid trapezoid-bottom
    trapezoid-top tri triangle win-pane window-pane
"""
KNOWN_SHAPES = frozenset(_SHAPE_NAMES.split())


def read_shape_data(scanner: Scanner) -> str | None:
    """The label in the block at the scanner, or None if there is no block or no label in it."""
    if not scanner.take(OPENER):
        return None
    entries = {}
    while not scanner.take(CLOSER):
        entry = scanner.take(ENTRY) or scanner.fail("expected `key: value` or the `}` that closes `@{`")
        # To YAML, `shape:rect` is a key with no value.
        if entry["gap"] or scanner.forgiving:
            entries[entry["key"]] = _unquoted(entry["value"].strip())
        elif entry["value"].startswith('"'):
            scanner.fail("no space after a key")
    if entries.get("shape") and entries["shape"] not in KNOWN_SHAPES:
        scanner.forgive("unknown shape")
    return decode(entries.get("label", "").strip("`")) or None


def _unquoted(value: str) -> str:
    if not value.startswith(('"', "'")):
        return value
    try:
        return str(json.loads(value))
    except ValueError:
        return value[1:-1]
