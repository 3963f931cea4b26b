"""Every notebook runs as it is, and on another dataset when its one line is changed."""

from importlib.util import find_spec

import pytest

from evs.agents.importer.batch import import_paths
from evs.parquet.writer import export_dataset
from tests.support.requirements import CHECKOUT, CORPUS, require
from tests.support.session_builder import SessionBuilder

pytestmark = pytest.mark.slow

FOLDER = CHECKOUT / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
THE_LINE = "DATASET = None"


def run_notebooks(paths, dataset=None):
    """Run them one after another in one kernel, and return how many charts they drew."""
    have = all(map(find_spec, ("nbclient", "ipykernel", "matplotlib", "pandas")))
    require(have, "needs the `notebooks` extra")
    import nbformat
    from nbclient import NotebookClient

    book = nbformat.v4.new_notebook()
    for path in paths:
        code = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert sum(THE_LINE in source for source in code) == 1
        code = [source.replace(THE_LINE, f"DATASET = {dataset!r}") for source in code]
        book.cells += map(nbformat.v4.new_code_cell, ["%reset -f", *code])
    NotebookClient(book, resources={"metadata": {"path": FOLDER}}).execute()
    outputs = [output for cell in book.cells for output in cell.outputs]
    return sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize(
    "dataset", ["sample", pytest.param("corpus", marks=pytest.mark.corpus), "bare"]
)
def test_the_notebooks_run(log, tmp_path, dataset):
    if dataset == "corpus":
        import_paths(log, [CORPUS])
    elif dataset == "bare":
        SessionBuilder(log).call()
    export_dataset(log, tmp_path, content="none")
    charts = run_notebooks(NOTEBOOKS, None if dataset == "sample" else str(tmp_path))
    assert charts >= 3 * len(NOTEBOOKS)
