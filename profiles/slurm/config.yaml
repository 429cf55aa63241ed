# snakemake --profile profiles/slurm --default-resources slurm_account=A slurm_partition=P
# Each shard is one job. The rules ask for memory and time, and for more on each retry.
executor: slurm
jobs: 50  # at most this many at once
cores: 2  # for each job; raise it with --cores
local-cores: 1  # for the tables and the report, on the submitting machine
retries: 2
keep-going: true
latency-wait: 60
# squeue works on clusters with and without accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
