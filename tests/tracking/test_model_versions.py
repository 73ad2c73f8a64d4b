import pytest

from mars_mlflow.tracking.model_versions import replace_section


@pytest.mark.parametrize("user_text", ["", "Ours.", "**MARS gate: pass**\n\n[](#mars-1) \n"])
def test_a_section_replaces_the_previous_section_and_keeps_the_users_text(user_text):
    description = replace_section(user_text, "first\n\nresult")
    assert replace_section(description, "second") == replace_section(user_text, "second")
    assert replace_section(description, "") == user_text


def test_text_that_a_user_wrote_inside_or_after_a_section_is_kept():
    description = replace_section("Before.", "first")
    assert replace_section(f"{description}\n\nAfter.", "") == "Before.\n\nAfter."
    edited_description = description.replace("first", "first, which we accept")
    assert replace_section(replace_section(edited_description, "second"), "") == edited_description
