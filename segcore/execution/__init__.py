"""Planning and running a workflow: the plan, its jobs and the Snakemake adapter."""
