"""HTML elements for `st.html`. Text that is not `Markup` is escaped."""

from markupsafe import Markup

from mars_mlflow.display_text import to_printable


def build_element(name: str, *children: str, css: str = "", role: str = "") -> Markup:
    attributes = {"class": css, "role": role}
    attribute_markup = (Markup(' {}="{}"').format(*pair) for pair in attributes.items() if pair[1])
    content = (child if isinstance(child, Markup) else to_printable(child) for child in children)
    return Markup("<{0}{1}>{2}</{0}>").format(
        name, Markup().join(attribute_markup), Markup().join(content)
    )
