"""The arguments that `segcore run` passes to Snakemake."""

import pytest
import snakemake.cli

from segcore.cli import launch
from segcore.cli.main import _build_parser


@pytest.mark.parametrize("source", ["option", "--profile", "--workflow-profile", "environment"])
def test_account_and_partition_are_merged_into_default_resources(tmp_path, monkeypatch, source):
    (tmp_path / "config.yaml").write_text(
        "default-resources: {constraint: avx2, slurm_account: old, mem_mb: 123}"
    )
    extra = [source, str(tmp_path)]
    if source == "option":
        extra = ["--default-resources", "constraint=avx2", "slurm_account=old", "mem_mb=123"]
    elif source == "environment":
        extra = []
        monkeypatch.setenv("SNAKEMAKE_PROFILE", str(tmp_path))
    command = ["run", "photos", "--slurm", "--account", "007", "--partition", "a-b,c", *extra]
    options, options.snakemake = _build_parser().parse_known_args(command)
    monkeypatch.setattr(snakemake.cli, "args_to_api", lambda parsed, parser: parsed)

    parsed = launch._run_snakemake(options, tmp_path, {})
    assert (parsed.executor, parsed.nolock) == ("slurm", True)
    expected = {"constraint=avx2", "slurm_account='007'", "slurm_partition='a-b,c'"}
    assert expected < set(parsed.default_resources.args)
    assert parsed.default_resources["mem_mb"].value == 123
