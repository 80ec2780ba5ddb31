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
# Plotly's last statement sets up some fifty kinds of chart, which is slow. Scatter is built in.
_SET_UP = re.compile(rb";([\w$]+)\.register\(\[((?:[\w$]+\(\),){30,}[\w$]+\(\))\]\);")
_SET_UP_OURS = (
    b';{const wanted=new Set(["bar","heatmap"]);for(const load of[%b])'
    b"if(wanted.size){const kind=load();%b.register(kind);wanted.delete(kind.name)}}"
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
    script = _SET_UP.sub(lambda found: _SET_UP_OURS % (found[2].replace(b"()", b""), found[1]), script)
    return Library(name, pack_bytes(script), script_hash(script), "\n\n".join([*licences, *comments]))
