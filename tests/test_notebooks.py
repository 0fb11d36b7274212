import re

import nbformat
import pytest
from nbclient import NotebookClient

from support import ROOT, TINY_ARENA

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
REPLACED = {  # by a cell's tag
    "parameters": f"SIZE = {[*TINY_ARENA, 'study.seeds=1']}",
    "results": f"RESULTS = Path({str(ROOT / 'results')!r})",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_ships_with_outputs_and_without_local_paths(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells)
    assert any(cell.outputs for cell in cells)
    assert not re.search(r"[\s\"'](/home|/root|/tmp|/work|/Users)/", path.read_text())


def test_every_notebook_runs_at_a_small_size_with_each_cell_run_twice(tmp_path):
    cells = []
    for path in NOTEBOOKS:
        cells.append(nbformat.v4.new_code_cell("%reset -f"))  # one kernel for all, to import torch once
        for cell in nbformat.read(path, 4).cells:
            tag = next(iter(cell.metadata.get("tags", ())), None)
            if cell.cell_type == "code":
                source = REPLACED.get(tag, cell.source)
                cells += [nbformat.v4.new_code_cell(source) for _ in range(2)]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, timeout=600, startup_timeout=300, kernel_name="python3").execute(cwd=tmp_path)
    assert len(NOTEBOOKS) == 5
    assert len(list(tmp_path.glob("studies/*/report.html"))) == 1  # the second notebook found the first's
    assert len(list(tmp_path.glob("runs/seek/*/seed0/result.json"))) == 3
