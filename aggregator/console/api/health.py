"""Whether the network is working, and its values are up to date."""

from fastapi import APIRouter, Request
from msgspec import Struct

from aggregator.archive.liveness import Liveness
from aggregator.archive.reader import Archive
from aggregator.console.access import Role
from aggregator.console.api.responses import Json, documented, returns
from aggregator.status import GroupStatus


class DeploymentHealth(Struct):
    """Whether the deployment is working, and if not, why.

    `time` is the aggregator's clock, and `role` that of the token which asked.
    """

    healthy: bool
    problems: list[str]
    time: float
    shards: int
    groups: list[GroupStatus]
    role: Role


def routes(archive: Archive, shards: int) -> APIRouter:
    router = APIRouter(tags=["health"])

    @router.get(
        "/api/health",
        responses=returns(DeploymentHealth) | {503: documented(DeploymentHealth, "Unhealthy")},
    )
    def health(request: Request) -> Json:
        """200 while every shard works and every region is fresh. Otherwise 503, with each cause."""
        liveness = Liveness.of(archive)
        problems = [text for n in range(shards) for text in liveness.shard_problems(n, shards)]
        problems += liveness.region_problems(archive)
        groups = [group for shard in liveness.shards for group in shard.groups]
        role = request.scope["role"]
        answer = DeploymentHealth(not problems, problems, liveness.time, shards, groups, role)
        return Json(answer, 503 if problems else 200)

    return router
