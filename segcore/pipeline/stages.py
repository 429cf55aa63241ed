"""The registry of stages. A stage is a rule in rules/ and a directory of artifacts in cache/."""

from dataclasses import dataclass
from enum import IntEnum


class Scope(IntEnum):
    """The unit for which a step has one result."""

    TILE = 0
    IMAGE = 1
    SET = 2


@dataclass(frozen=True)
class Stage:
    """What all steps of one stage share.

    Attributes:
        name: The name of its rule and of its cache directory.
        scope: The scope of each of its steps.
        uses_torch: Whether its jobs load PyTorch, and so get more memory and the requested GPU.
        environment: The name of its conda environment in envs/.
        alias: Another key under which `Result.artifacts` lists its artifact.
    """

    name: str
    scope: Scope = Scope.IMAGE
    uses_torch: bool = False
    environment: str = "segcore"
    alias: str | None = None


STAGES = {
    stage.name: stage
    for stage in (
        # objects, learned and deep
        Stage("survey"),
        Stage("features", Scope.TILE, uses_torch=True, environment="deep"),
        Stage("objects", Scope.TILE),
        Stage("agglomerate", Scope.TILE, alias="superpixels"),
        Stage("stitch", alias="merge"),
        # gest and redundancy
        Stage("superpixels"),
        Stage("rag"),
        Stage("embeddings"),
        Stage("clusters"),
        Stage("merge"),
        # pmcfa
        Stage("voting"),
        Stage("pmcfa"),
        # felzenszwalb, a user's function, and another tool's labels
        Stage("baseline"),
        Stage("function"),
        Stage("imported"),
        # every method
        Stage("select"),
        Stage("evaluate"),
        # classes
        Stage("describe"),
        Stage("classifier", Scope.SET),
        # tracking
        Stage("track"),
    )
}
