"""Other libraries' numbers, dates, ids and tables as the standard library's. None of those libraries is imported."""

import datetime
import sys
from typing import Any


def as_standard(value: Any) -> Any:
    """The nearest standard value, or the value itself if there is none."""
    kind = type(value)
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "numpy" in libraries and hasattr(value, "tolist"):
        is_finer_than_python = value.dtype.kind in "mM" and value.dtype.str.endswith(("ns]", "ps]", "fs]", "as]"))
        return (value.astype(f"{value.dtype.kind}8[us]") if is_finer_than_python else value).tolist()
    if "pandas" in libraries and (standard := _from_pandas(value)) is not value:
        return standard
    if "asyncpg" in libraries and kind.__name__ == "Record":
        return dict(value.items())
    if isinstance(value, datetime.datetime):
        return datetime.datetime.combine(datetime.datetime.date(value), datetime.datetime.timetz(value))
    if isinstance(value, datetime.date):
        return datetime.date(value.year, value.month, value.day)
    if isinstance(value, datetime.time):
        return datetime.time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo)
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    for base in kind.__mro__[1:]:
        if base in (str, int, float):
            return base(value)
        if base.__module__ in ("uuid", "decimal"):
            return base(str(value))
    return value


def _from_pandas(value: Any) -> Any:
    pandas = sys.modules["pandas"]
    if value is pandas.NaT or value is pandas.NA:
        return None
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return list(value)
    if not isinstance(value, pandas.DataFrame | pandas.Series):
        return value
    has_labels = any(value.index.names) or value.index.dtype.kind != "i"
    if isinstance(value, pandas.Series):
        if not has_labels and isinstance(value.index, pandas.RangeIndex):
            return value.tolist()
        return value.to_dict() if value.index.is_unique else list(value.items())
    table = value.reset_index(allow_duplicates=True) if has_labels else value
    return table.to_dict("records") if table.columns.is_unique else table.to_dict("split", index=False)
