from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from benchlib.pages.cells import shown_cells


def text(source, *tags):
    return new_markdown_cell(source, metadata={"tags": list(tags)})


def code(shown, *tags):
    output = new_output("display_data", {"text/markdown": shown})
    return new_code_cell(shown, outputs=[output], metadata={"tags": list(tags)})


def sources(cells, public):
    return [cell.source for cell in shown_cells(cells, public)]


def test_a_private_heading_takes_its_section_out_of_a_public_report():
    cells = [text("## Causes", "private"), code("a"), text("### More"), code("b"), text("## Next"), code("c")]
    assert sources(cells, public=True) == ["## Next", "c"]
    assert len(sources(cells, public=False)) == 6


def test_a_section_with_nothing_to_show_is_left_out():
    cells = [text("## Empty"), code(""), text("## Secret"), code("a", "private"), text("## Only prose")]
    assert sources(cells, public=True) == ["## Only prose"]


def test_the_notebooks_own_title_takes_nothing_with_it():
    assert sources([text("# How to use this", "notebook-only"), code("a")], public=False) == ["a"]
