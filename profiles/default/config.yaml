# Snakemake reads this profile by itself. The workflow is correct without it, only slower.
scheduler: greedy
# segcore locks the output folder itself, in a way that a killed run does not leave behind.
nolock: true
# Every file is renamed into place whole, so an interrupted job only needs to run again.
rerun-incomplete: true
# All but the source cache, which would need a writable home folder.
shared-fs-usage:
  [persistence, input-output, software-deployment, software-deployment-cache, sources, storage-local-copies]
