"""Putting the page together, within its size."""

from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from thinkshape.core.errors import UserError
from thinkshape.report.libraries import library
from thinkshape.report.packing import pack, script_hash
from thinkshape.report.sections.attention import attention_section
from thinkshape.report.sections.data import data_section
from thinkshape.report.sections.diversity import diversity_section
from thinkshape.report.sections.recipe import recipe_section
from thinkshape.report.sections.results import ablation_table, chart_points, result_table
from thinkshape.report.sections.training import training_section
from thinkshape.report.sections.verdict import opening
from thinkshape.report.subject import Subject, counted
from thinkshape.report.traces import collect_traces
from thinkshape.storage import whole_file

# With the libraries, the text and the tables, the file stays under 25 MB.
DATA_BYTES = 21_000_000
# Only the scripts that are named by their hash may run. Plotly writes styles, and draws heat maps as images.
POLICY = (
    "default-src 'none'; script-src {scripts}; style-src 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)


def check_place(out: Path, *inputs: Path | None) -> Path:
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise UserError(f"--out {out} will hold a web page. Give a file name that ends in .html.")
    if any(path and path.resolve() == out.resolve() for path in inputs):
        raise UserError(f"--out {out} would replace the input. Choose another file.")
    return out


def write_page(subject: Subject, out: Path) -> dict[str, Any]:
    """Gives the file's name and size, and how many outputs it holds and leaves out."""
    benchmarks = [
        {
            "name": each.name,
            "opening": opening(each),
            "table": result_table(each),
            "points": chart_points(each),
        }
        for each in subject.benchmarks
    ]
    sections: dict[str, Any] = {
        "training": training_section(subject),
        "diversity": diversity_section(subject),
        "attention": attention_section(subject),
        "data": data_section(subject),
    }
    blobs = {"figures": pack(sections | {"benchmarks": [each["points"] for each in benchmarks]})}
    traces = collect_traces(subject, DATA_BYTES - len(blobs["figures"]))
    has_graphs = traces.has_graphs or (sections["data"] and sections["data"]["has_graphs"])
    needed = {"plotly": benchmarks or sections["training"] or sections["data"], "dagre": has_graphs}
    libraries = [library(name) for name, is_needed in needed.items() if is_needed]
    blobs |= traces.blobs | {each.name: each.packed for each in libraries}
    script = _joined("js")
    hashes = [script_hash(script.encode()), *(each.hash for each in libraries)]
    page = _template().generate(
        sections,
        subject=subject,
        benchmarks=benchmarks,
        ablation=ablation_table(subject),
        recipe=recipe_section(subject),
        traces=traces,
        blobs=blobs,
        script=script,
        style=_joined("css"),
        policy=POLICY.format(scripts=" ".join(hashes)),
        libraries=libraries,
        version=version("thinkshape"),
    )
    try:
        # A lone surrogate has no UTF-8 form. As a reference, a browser shows it as a missing character.
        with (
            whole_file(out) as draft,
            draft.open("w", encoding="utf-8", errors="xmlcharrefreplace", newline="\n") as text,
        ):
            text.writelines(page)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another place with --out.") from None
    return {
        "report": str(out),
        "bytes": out.stat().st_size,
        "outputs": traces.outputs,
        "left_out": traces.outputs - traces.kept,
    }


@cache
def _template() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Slow to import.

    environment = Environment(
        loader=PackageLoader("thinkshape.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "grouped": "{:,}".format}
    return environment.get_template("page.html")


def _joined(folder: str) -> str:
    """The scripts share one scope, and main.js starts them once all are read."""
    parts = (part for part in (files("thinkshape.report") / folder).iterdir() if part.name.endswith(folder))
    return "\n".join(part.read_text(encoding="utf-8") for part in sorted(parts, key=lambda part: part.name))
