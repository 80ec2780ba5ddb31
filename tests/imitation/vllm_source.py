"""Signatures, fields and checks from vLLM's own source, which `make vllm-source` fetches."""

import __future__

import ast
import dataclasses
import inspect
from functools import cache, wraps
from pathlib import Path

SOURCE = Path(__file__).parents[2] / ".vllm/vllm"


@cache
def _tree(file):
    return ast.parse((SOURCE / file).read_text(encoding="utf-8"))


def find(file, path):
    """The definition at a dotted path. Of overloads, the last."""
    node = _tree(file)
    for name in path.split("."):
        node = [each for each in node.body if name in _names(each)][-1]
    return node


def _names(node):
    targets = [getattr(node, "target", None), *getattr(node, "targets", ())]
    return [getattr(node, "name", None), *(getattr(target, "id", None) for target in targets)]


def run(node, **names):
    """The real function or class, with `names` as its globals."""
    flags = __future__.annotations.compiler_flag
    exec(compile(ast.Module([node], []), "vllm", "exec", flags), names)
    return names[node.name]


def fields(file, name):
    """Each field's default where that is a constant, and else None."""
    declared = (each for each in find(file, name).body if isinstance(each, ast.AnnAssign))
    return {
        each.target.id: each.value.value if isinstance(each.value, ast.Constant) else None
        for each in declared
    }


def record(file, name):
    """A class with the real one's fields, and no others."""
    declared = [(field, object, default) for field, default in fields(file, name).items()]
    return dataclasses.make_dataclass(name, declared, kw_only=True)


def signature(file, path):
    function = ast.parse(f"def real({ast.unparse(find(file, path).args)}): pass").body[0]
    blank = ast.Constant(None, lineno=1, col_offset=0)
    function.args.defaults = [blank for _ in function.args.defaults]
    function.args.kw_defaults = [each and blank for each in function.args.kw_defaults]
    return inspect.signature(run(function))


def like(file):
    """Makes each method of a class refuse the arguments that its namesake in `file` would."""

    def checked(method, real):
        @wraps(method)
        def call(*given, **named):
            real.bind(*given, **named)
            return method(*given, **named)

        return call

    def decorate(imitation):
        for name, method in list(vars(imitation).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(imitation, name, checked(method, signature(file, f"{imitation.__name__}.{name}")))
        return imitation

    return decorate
