"""Training jobs: their progress, what each site has spent, and the finished model."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from msgspec import Struct

from aggregator.console.api.responses import Json, returns, returns_file
from aggregator.training import queries
from aggregator.training.queries import JobSummary, SiteSummary
from aggregator.training.state import RoundRecord
from fedsense.errors import InputError

_ONNX = "application/octet-stream"


class TrainingCurve(Struct):
    rounds: list[RoundRecord]
    sites: list[SiteSummary]
    has_model: bool


def routes(folder: Path) -> APIRouter:
    router = APIRouter(prefix="/api/training", tags=["training"])

    @router.get("", responses=returns(list[JobSummary]))
    def jobs() -> Json:
        """Every job, with its state and round."""
        return Json(queries.jobs(folder))

    @router.get("/{job}", responses=returns(TrainingCurve))
    def progress(job: str) -> Json:
        """A job's curves, and each site's noise and epsilon against its budget."""
        has_model = queries.model_path(folder, job) is not None
        return Json(
            TrainingCurve(queries.rounds(folder, job), queries.sites(folder, job), has_model)
        )

    @router.get("/{job}/model", response_class=Response, responses=returns_file(_ONNX))
    def model(job: str) -> Response:
        """The trained model as plain ONNX, once the job has ended."""
        if (path := queries.model_path(folder, job)) is None:
            raise InputError(f"{job} has no model until it ends")
        return FileResponse(path, media_type=_ONNX, filename=path.name)

    return router
