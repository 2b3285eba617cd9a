# snakemake --profile slurm
# A training's nodes, GPUs, time and memory come from its `compute` settings. See docs/slurm.md.
executor: slurm
jobs: 50

default-resources:
  # Your site's account and partition, if it needs them:
  # slurm_account: my-project
  # slurm_partition: compute
  # The least that a job asks for. One with much data asks for more.
  runtime: 30 # minutes
  mem_mb: 1500

# If GPUs are in a partition of their own:
# set-resources:
#   train: {slurm_partition: gpu}
#   backgrounds: {slurm_partition: gpu}
#   predict: {slurm_partition: gpu}
#   validate: {slurm_partition: gpu}
#   experiment: {slurm_partition: gpu}
#   share: {slurm_partition: gpu}

# A job that fails is submitted again, with more memory and time. A training goes on from its checkpoint.
retries: 5
rerun-incomplete: true
slurm-requeue: true

latency-wait: 60 # seconds for a shared file system to show a job's results
slurm-init-seconds-before-status-checks: 10
