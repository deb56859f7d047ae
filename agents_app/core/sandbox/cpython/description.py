"""Tells the model what its code can use."""

from functools import lru_cache

from .child.folder import MAX_FILE_BYTES, MAX_FILES
from .launching import Launcher
from .messages import Ready

_FOR_DATA = (
    *("pandas", "numpy", "matplotlib", "scipy", "sklearn", "statsmodels", "seaborn", "polars", "pyarrow", "duckdb"),
    *("openpyxl", "xlsxwriter", "xlrd", "PIL", "plotly", "sympy", "networkx", "docx", "pptx", "reportlab", "pypdf"),
    *("pypdfium2", "bs4", "lxml", "yaml", "dateutil", "regex", "tabulate"),
)
_MAX_LISTED = 40
RULES = f"""\
- There is no network. You cannot install packages or start processes.
- The current folder holds the files that the person uploaded. Files that you save there last, and are handed to the
  person: up to {MAX_FILES} in a block, of {MAX_FILE_BYTES // 10**6} MB each. Use relative paths.
- Save a plot in the block that draws it, with plt.savefig("name.png") or plt.show().
- Open files, connections and generators do not last from one block to the next, and a numpy view becomes a copy.
- Settings inside modules, such as pd.set_option, rcParams or logging's, may be reset between blocks. Set them in each
  block that needs them."""


@lru_cache(maxsize=16)
def installation(launcher: Launcher) -> Ready:
    """Start a sandbox once, and ask what it has. Raise ConfigurationError, which is not cached, if none starts."""
    process, ready = launcher.start(lists_libraries=True)
    process.close()
    return ready


def importable(ready: Ready) -> str:
    names = [name for name in _FOR_DATA if name in ready.libraries]
    names += [name for name in ready.libraries if name not in _FOR_DATA]
    if not names:
        return "You can import only the standard library."
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return f"You can import the standard library, and {', '.join(names[:_MAX_LISTED])}{more}."
