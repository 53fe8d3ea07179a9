"""A script that renders one template, in a process that its limits may end.

It imports nothing of tunery, so that it starts quickly. A pickle from its parent comes in, and JSON goes out.
"""

import contextlib
import json
import pickle
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any

CPU_SECONDS = 1.5
MEMORY_BYTES = 512 << 20
MOST_CHARACTERS = 4 << 20
TOO_SLOW = f"it computes for more than {CPU_SECONDS} seconds"
_TOO_LONG = f"it makes more than {MOST_CHARACTERS >> 20} MB of text"


class _AsTyped:
    """A number that prints as it was written, such as 22.10 or 010."""

    text: str

    def __str__(self) -> str:
        return self.text


class TypedInt(_AsTyped, int):
    pass


class TypedFloat(_AsTyped, float):
    pass


class _Runaway(BaseException):
    """Not an Exception, which Jinja would swallow while it folds constants."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return globals()[name] if module.endswith(".renderer") else super().find_class(module, name)


def _render(text: str, values: dict[str, Any]) -> dict[str, Any]:
    from jinja2 import StrictUndefined, nodes
    from jinja2.sandbox import SandboxedEnvironment
    from jinja2.visitor import NodeTransformer

    class Sandbox(SandboxedEnvironment):
        intercepted_binops = frozenset(["**"])
        origin = (1, False)
        """The line that is being written out, and whether it is the template's own text."""

        def mark(self, line: int, is_literal: bool) -> None:
            self.origin = line, is_literal

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            if (
                isinstance(left, int)
                and isinstance(right, int)
                and (abs(left).bit_length() - 1) * right > 1e4
            ):
                raise _Runaway("it computes a number with thousands of digits")
            return super().call_binop(context, operator, left, right)

    class Marker(NodeTransformer):
        """Has the template say where it is before each thing that it writes."""

        def visit(self, node: Any, *_: Any, **__: Any) -> Any:
            if isinstance(node, nodes.Output):
                return [
                    one
                    for part in node.nodes
                    for one in marked(part, nodes.Output([part], lineno=part.lineno))
                ]
            # These collect their text before they write it.
            collects = nodes.Macro | nodes.AssignBlock | nodes.FilterBlock | nodes.CallBlock
            if isinstance(node, collects) or getattr(node, "recursive", False):
                return list(marked(node, node))
            return self.generic_visit(node)

    def marked(source: Any, statement: Any) -> Iterator[Any]:
        where = [nodes.Const(source.lineno), nodes.Const(isinstance(source, nodes.TemplateData))]
        call = nodes.Call(nodes.EnvironmentAttribute("mark"), where, [], None, None)
        yield nodes.ExprStmt(call).set_lineno(source.lineno).set_environment(sandbox)
        yield statement

    sandbox = Sandbox(undefined=StrictUndefined, keep_trailing_newline=True)
    tree = sandbox.parse(text)
    for node in tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
        return {"error": "a template cannot read another file", "kind": "other", "line": node.lineno}
    names = sorted({node.name for node in tree.find_all(nodes.Name)})
    chunks, size = [], 0
    # A line of the result comes from where its first visible character does.
    origins, is_blank = [1], True
    for chunk in sandbox.from_string(Marker().visit(tree)).generate(values):
        line, is_literal = sandbox.origin
        if (size := size + len(chunk)) > MOST_CHARACTERS:
            return {"error": _TOO_LONG, "kind": "runaway", "line": line}
        chunks.append(chunk)
        for index, piece in enumerate(chunk.split("\n")):
            if index:
                origins.append(0)
            if index or is_blank:
                origins[-1], is_blank = line + index * is_literal, not piece.strip()
    return {"text": "".join(chunks), "origins": origins, "names": names}


def _failure(error: BaseException) -> dict[str, Any]:
    from jinja2 import TemplateSyntaxError, UndefinedError

    line = getattr(error, "lineno", None) if isinstance(error, TemplateSyntaxError) else None
    for frame, number in traceback.walk_tb(error.__traceback__):
        if template := frame.f_globals.get("__jinja_template__"):
            line = template.get_corresponding_lineno(number)
        elif "__jinja_exception__" in frame.f_globals:
            line = number
    kind, message = "other", str(getattr(error, "message", None) or error)[:300]
    if isinstance(error, MemoryError):
        kind, message = "runaway", f"it needs more than {MEMORY_BYTES >> 20} MB of memory"
    elif isinstance(error, RecursionError):
        kind, message = "runaway", "it nests or calls itself too deeply"
    elif isinstance(error, _Runaway | OverflowError):
        kind = "runaway"
    elif isinstance(error, UndefinedError | TemplateSyntaxError):
        kind = "undefined" if isinstance(error, UndefinedError) else "syntax"
    return {"error": message, "kind": kind, "line": line}


@contextlib.contextmanager
def _limits() -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import resource

    def stop(*_: object) -> None:
        raise _Runaway(TOO_SLOW)

    # The timer finds the line. The kernel's limit ends a computation that never looks for a signal.
    for kind, most in (
        (resource.RLIMIT_AS, MEMORY_BYTES),
        (resource.RLIMIT_CPU, 2),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError, OSError):  # A lower limit is in force, or macOS has none.
            resource.setrlimit(kind, (most, most))
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    text, values = _Unpickler(sys.stdin.buffer).load()
    try:
        with _limits():
            reply = _render(text, values)
    except (Exception, _Runaway) as error:  # noqa: BLE001 - a template can raise anything
        reply = _failure(error)
    sys.stdout.write(json.dumps(reply))


if __name__ == "__main__":
    main()
