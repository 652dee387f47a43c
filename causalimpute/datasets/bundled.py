"""The data sets that ship with the package."""

from importlib import resources

import pandas as pd

from causalimpute.exceptions import check_choice


def load_dataset(name: str) -> pd.DataFrame:
    """Load a bundled data set.

    Parameters
    ----------
    name
        ``"nsw"``: 445 men of the National Supported Work job-training experiment (LaLonde 1986;
        Dehejia and Wahba 1999, 2002), with earnings in dollars. The data are reported to be for
        attributed, non-commercial use. ``attrs["notice"]`` describes the columns and the source.

    Examples
    --------
    >>> ci.load_dataset("nsw").shape
    (445, 12)
    """
    check_choice("data set", name, ["nsw"])
    folder = resources.files(__package__)
    with (folder / f"{name}.csv").open() as file:
        data = pd.read_csv(file)
    data.attrs["notice"] = (folder / f"{name}.NOTICE.txt").read_text(encoding="utf-8")
    return data
