"""Run notebooks and store their outputs in place: `python notebooks/refresh.py [paths]`.

Unlike `jupyter execute --inplace`, it stores no timestamps or progress bars, and no warning.
"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False).execute(cwd=str(path.parent))
    for cell in notebook.cells:
        for output in [o for o in cell.get("outputs", []) if o.get("name") == "stderr"]:
            # A progress bar redraws one line, and never ends it.
            if "\n" in output.text:
                sys.exit(f"{path.name} is unchanged, because a cell warned:\n{output.text}")
            cell.outputs.remove(output)
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in [*map(Path, sys.argv[1:])] or sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh(path)
        print(path.name)
