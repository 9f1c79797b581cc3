"""A report as one HTML page, which loads nothing from elsewhere."""

from html import escape
from pathlib import Path
from string import Template

from aggregator.reports import tables
from aggregator.reports.report import SignalReport
from aggregator.reports.tables import ReportTable

_MOST_DAYS = 50_000  # rows, which a browser still lays out in a few seconds
_HEADINGS = {
    "measured_mean": "Mean, measured",
    "filled_mean": "Mean, gap-filled",
    "filled": "Gap-filled",
    "exceedances": "Exceedances, gap-filled",
    "exceedances_low": "At least",
    "exceedances_high": "At most",
    "low": "At least",
    "high": "At most",
    "periods": "Of periods",
    "measured_exceedances": "Exceedances, measured",
    "measured_periods": "Of periods",
    "measured_max_8h": "Highest 8 h, measured",
    "filled_max_8h": "Highest 8 h, gap-filled",
    "over": "Of means over",
}


def page(report: SignalReport) -> str:
    parts = {name: _by_sensor(tables.table(report, name)) for name in ("percentiles", "months")}
    days, counts = tables.table(report, "days"), tables.table(report, "counts")
    facts = tables.facts(report).items()
    return Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        parts,
        signal=escape(report.signal),
        facts="".join(f"<dt>{fact}</dt><dd>{escape(value)}</dd>" for fact, value in facts),
        first=f"<p>Exceedances are of {escape(report.limits[0].name)}.</p>" if counts.rows else "",
        sensors=_table(tables.table(report, "sensors")),
        counts=_table(counts) if counts.rows else "<p>No limit was given.</p>",
        days=_by_sensor(days)
        if len(days.rows) <= _MOST_DAYS
        else f"<p>{len(days.rows):,} days are too many for a page. Ask for xlsx or CSV.</p>",
    )


def _by_sensor(table: ReportTable) -> str:
    own: dict[str, ReportTable] = {}
    for sensor, *row in table.rows:
        own.setdefault(sensor, ReportTable(table.columns[1:], [])).rows.append(tuple(row))
    return "".join(
        f"<details><summary>{escape(sensor)}</summary>{_table(part)}</details>"
        for sensor, part in own.items()
    )


def _table(table: ReportTable) -> str:
    columns, rows = table
    kept = [n for n, name in enumerate(columns) if tables.is_used(name, (row[n] for row in rows))]
    head = "".join(f"<th>{_HEADINGS.get(columns[n], columns[n].capitalize())}" for n in kept)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(tables.shown(columns[n], row[n]))}" for n in kept)
        for row in rows
    )
    return f"<div><table><thead><tr>{head}<tbody>{body}</table></div>"
