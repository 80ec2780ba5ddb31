"""The `thinkshape` program."""

import sys

from typer import Typer

from thinkshape.cli import audit, evaluate, outputs, prepare, run, serve, tune
from thinkshape.cli.display import printable
from thinkshape.core.errors import BudgetSpent, UserError
from thinkshape.core.keys import blanked
from thinkshape.storage import explaining_a_full_disk

app = Typer(
    help="Teach a language model how to think, and find out whether it helped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("run")(run.run)
app.command("init")(prepare.init)
app.command("annotate")(prepare.annotate)
app.command("eval")(evaluate.evaluate)
app.command("ask")(evaluate.ask)
app.command("score")(outputs.score)
app.command("show")(outputs.show)
app.command("compare")(outputs.compare)
app.command("tune")(tune.tune)
app.command("serve")(serve.serve)
app.command("study")(outputs.study)
app.command("audit")(audit.audit)
app.command("report")(outputs.report)
app.command("export")(prepare.export)


def main(arguments: list[str] | None = None) -> None:
    try:
        with explaining_a_full_disk():
            app(arguments, prog_name="thinkshape")
    except BudgetSpent as error:
        print(f"Stopped: {error}", file=sys.stderr)
        sys.exit(3)
    except UserError as error:
        print(f"Error: {printable(blanked(str(error)))}", file=sys.stderr)
        sys.exit(2)
