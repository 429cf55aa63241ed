"""Which of a job's failures are reported, and fail the run."""

from segcore.config.schema import DEFAULT_METHODS
from segcore.execution.manifests import Failure, Manifest
from segcore.execution.plan import Plan


def select_failures(plan: Plan, manifest: Manifest) -> list[Failure]:
    """Leave out the stacks that a one-plane method rejected, if the run has the default `methods`.

    Args:
        plan: The run's plan.
        manifest: A finished job's manifest.

    Returns:
        Its other failures.
    """
    skips_stacks = plan.settings.values["methods"] == DEFAULT_METHODS
    return [item for item in manifest.failures if not (skips_stacks and item.is_stack_error)]
