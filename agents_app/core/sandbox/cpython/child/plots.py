"""Makes pyplot work as in a notebook: `show` gives a picture, and figures are closed when a block ends."""

import itertools
import os
import sys
from functools import wraps
from typing import Any

from .libraries import after_import


def install(folder: str) -> None:
    def save(figure: Any) -> None:
        # Models often call savefig and then show. The person should get that picture once.
        if vars(figure).get("_is_saved_as_file"):
            figure._is_saved_as_file = False
            return
        names = (f"figure-{number}.png" for number in itertools.count(1))
        name = next(name for name in names if not os.path.lexists(os.path.join(folder, name)))
        figure.savefig(os.path.join(folder, name), bbox_inches="tight")
        print(f"[The figure was saved as {name}.]")

    def adjust_figure(module: Any) -> None:
        savefig = module.Figure.savefig

        @wraps(savefig)
        def save_and_note(figure: Any, fname: Any, **options: Any) -> None:
            savefig(figure, fname, **options)
            if isinstance(fname, str | os.PathLike) and os.path.abspath(fname).startswith(folder + os.sep):
                figure._is_saved_as_file = True

        module.Figure.savefig = save_and_note
        module.Figure.show = lambda figure, warn=True: save(figure)

    def adjust_pyplot(pyplot: Any) -> None:
        def show(*args: Any, **options: Any) -> None:
            for number in pyplot.get_fignums():
                save(pyplot.figure(number))
            pyplot.close("all")

        pyplot.show = show

    after_import("matplotlib.figure", adjust_figure)
    after_import("matplotlib.pyplot", adjust_pyplot)


def close_figures() -> str:
    """Return a note if one was not saved. In the next block, `plt.savefig` would write a blank picture."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is None:
        return ""
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
    pyplot.close("all")
    if all("_is_saved_as_file" in vars(figure) or not figure.axes for figure in figures):
        return ""
    return (
        "A figure was closed unsaved, and plt no longer has it. Draw it again, or use its variable: fig.savefig(...)."
    )
