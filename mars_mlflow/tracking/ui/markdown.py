"""The Markdown that the MLflow UI shows as the description of a run or an experiment."""

import re

DESCRIPTION_TAG = "mlflow.note.content"


def escape_markdown(text: str) -> str:
    """Escape `text` with character references: the UI supports only some backslash escapes."""
    return re.sub(r"[\\`*_\[\]<>!#|~&$:@]", lambda x: f"&#{ord(x[0])};", " ".join(text.split()))


def format_link(text: str, url: str) -> str:
    return f"[{escape_markdown(text)}]({url})"
