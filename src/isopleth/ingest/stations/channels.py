"""Which variables a source's store holds, once all its tables are read, and the refusal if it lacks one."""

from isopleth.data.calendar import DAY
from isopleth.data.variables import Channel
from isopleth.data.vocabulary import VARIABLES
from isopleth.errors import IsoplethError, suggest
from isopleth.ingest.stations.columns import listed
from isopleth.ingest.stations.intervals import Interval
from isopleth.ingest.stations.rows import RowReader
from isopleth.ingest.stations.spellings import ALOFT, SURFACE


def channel_of(name: str, interval: Interval, reader: RowReader) -> Channel:
    """A variable that is given by date alone has no method, and the period of a day."""
    columns = [column for column in reader.converter.columns.values() if column.name == name]
    variable = VARIABLES.get(columns[0].meaning.variable if columns else name)
    units = reader.converter.units.get(name) or (variable.units if variable else "1")
    period = DAY if interval.by_date else interval.period
    return Channel(name, None, units, interval.method, period, variable.standard_name if variable else None)


def refuse_lacking(
    reader: RowReader, read: set[str], present: set[str], origin: str, labels: list[str]
) -> None:
    """Refuse a variable that was asked for and was not `read`, or that has no value and so is not `present`."""
    for name, label in reader.source.variables.items():
        if name not in read:
            raise IsoplethError(
                f"{origin} has no variable '{label or name}'; it has {listed(labels)}. {hint_for(name, reader)}"
            )
        if name not in present:
            raise IsoplethError(f"{origin} has no value of {name}. Check `variables` and `missing`.")


def refuse_unused_settings(reader: RowReader, names: list[str], origin: str) -> None:
    """A setting for a variable that is not read is likely a slip of the pen."""
    converted = {*names, *reader.converter.units}
    for setting, known in (("units", converted), ("errors", set(names)), ("cell_methods", converted)):
        unknown = sorted(getattr(reader.source, setting).keys() - known)
        if unknown:
            raise IsoplethError(
                f"`{setting}` names '{unknown[0]}', which is not read from {origin}. {suggest(unknown[0], known)}"
            )


def hint_for(name: str, reader: RowReader) -> str:
    """What to do about a variable that was not found."""
    if reader.aloft and name in SURFACE and SURFACE[name].aloft:
        return "Its reports were made aloft, so its variables are among t, z, u, v, r and q."
    if name in ALOFT and not reader.aloft:
        return f"{name} is measured aloft: name the column of levels in `columns.pressure` or `columns.altitude`."
    unread = [f"'{column}' is not read: {why}." for column, why in reader.account.unread.items()]
    return " ".join([*unread[:3], f"Name the column in `variables`, as {{{name}: NAME_IN_TABLE}}."])
