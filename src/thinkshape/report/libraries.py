"""The JavaScript libraries that a report carries, read from their installed packages."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from thinkshape.report.packing import pack_bytes, script_hash

# Not dagre's minified file, which has lost its licence notices.
_FILES = {
    "plotly": ("plotly", "plotly/package_data/plotly.min.js"),
    "dagre": ("xstatic-dagre", "xstatic/pkg/dagre/data/dagre.js"),
}
_COMMENT = re.compile(r"^/\*.*?\*/", re.M | re.S)
# Inside its module wrapper, a browser parses all of Plotly twice. With no match, the file is used whole.
_WRAPPED = re.compile(
    rb'.{,600}?("use strict";var Plotly=.*\nwindow\.Plotly = Plotly;)\s*return Plotly;\W*', re.S
)
_NOTICE = re.compile(r"copyright|@license", re.I)


@dataclass(frozen=True)
class Library:
    name: str
    packed: str
    hash: str
    notices: str


@cache
def library(name: str) -> Library:
    package, file = distribution(_FILES[name][0]), _FILES[name][1]
    source = Path(str(package.locate_file(file))).read_bytes()
    licences = [each.read_text() for each in package.files or () if each.match("*.dist-info/licenses/*")]
    comments = filter(_NOTICE.search, _COMMENT.findall(source.decode()))
    script = wrapped[1] if (wrapped := _WRAPPED.fullmatch(source)) else source
    return Library(name, pack_bytes(script), script_hash(script), "\n\n".join([*licences, *comments]))
