"""`show`."""

from tensorcli.cli.messages import print_json, shape_text
from tensorcli.cli.preview import Preview
from tensorcli.cli.screen import Line, Screen, text
from tensorcli.cli.session import Session
from tensorcli.expr.missing import as_written
from tensorcli.expr.value import Value


def report(session: Session, value: Value, title: str) -> None:
    shown = as_written(value)
    preview = Preview(shown.shape, shown.dtype)
    preview.read(session.planner, shown.checked())
    session.finish_reading()
    if session.settings.as_json:
        pages = [{"index": page, "values": [list(row) for row in values]} for page, values in preview.pages().items()]
        header = {"command": "show", "shape": value.shape, "dtype": value.dtype.name}
        print_json(header | {"indices": preview.indices(), "pages": pages})
        return
    if not session.settings.quiet:
        Screen().print(heading(title, value))
    preview.show()


def heading(title: str, value: Value) -> Line:
    return text(title, "bold cyan") + text(f"  {shape_text(value.shape)}  {value.dtype}")
