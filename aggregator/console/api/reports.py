"""The reports of `fedsense report`."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from aggregator.archive.reader import Archive
from aggregator.archive.selection import Selection
from aggregator.console.api.responses import Json, attachment, returns, returns_file
from aggregator.console.api.series import selection
from aggregator.reports import limits, page, report, tables
from aggregator.reports.report import SignalReport
from fedsense.errors import InputError

_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def routes(archive: Archive) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["reports"])

    def build(
        chosen: Annotated[Selection, Depends(selection)],
        limit: Annotated[float | None, Query(description="In the signal's unit")] = None,
        over: Annotated[str, Query(description="For `limit`: 1h, 8h, 1d, 1y and so on")] = "1d",
        standard: Annotated[str | None, Query(description=", ".join(limits.STANDARDS))] = None,
    ) -> SignalReport:
        wanted = [] if limit is None else [limits.own(limit, over)]
        if standard is not None:
            if standard not in limits.STANDARDS:
                raise InputError(f"the standards are {', '.join(limits.STANDARDS)}")
            signal = archive.resolve(chosen).signal
            wanted += limits.of_standard(standard, signal.name, signal.unit)
        return report.build(archive, chosen, wanted)

    @router.get("/report", responses=returns(SignalReport))
    def as_json(built: Annotated[SignalReport, Depends(build)]) -> Json:
        """Each sensor's means, percentiles, data capture and exceedances."""
        return Json(built)

    @router.get("/report.html", response_class=Response, responses=returns_file("text/html"))
    def as_page(built: Annotated[SignalReport, Depends(build)]) -> Response:
        """The same as one page, to print or to send."""
        return Response(page.page(built), 200, attachment("report.html"), "text/html")

    @router.get("/report.csv", response_class=Response, responses=returns_file("text/csv"))
    def as_csv(built: Annotated[SignalReport, Depends(build)]) -> Response:
        """Its table of sensors."""
        tables.write_csv(built, "sensors", text := io.StringIO())
        return Response(text.getvalue(), 200, attachment("report.csv"), "text/csv")

    @router.get("/report.xlsx", response_class=Response, responses=returns_file(_XLSX))
    def as_workbook(built: Annotated[SignalReport, Depends(build)]) -> Response:
        """All its tables, as a workbook."""
        with TemporaryDirectory() as folder:
            tables.write_workbook(built, path := Path(folder, "report.xlsx"))
            return Response(path.read_bytes(), 200, attachment(path.name), _XLSX)

    return router
