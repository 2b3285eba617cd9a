# CORDEX-ML-Bench (github.com/WCRP-CORDEX/ml-benchmark): daily rain and maximum temperature of a regional climate model,
# from its own coarse fields aloft. This is the experiment ESD_pseudo_reality, for any one of the three domains:
#   isopleth run config/cordex-ml-bench.yaml --data-dir Bench-data/NZ/NZ_domain --config name=NZ
# examples/cordex_submission.py then writes the predictions for the benchmark's test files.
# It has run only on made-up files of that layout and grid size. If the real ones state no units, the run asks for them.
name: cordex-ml-bench

splits:  # within the benchmark's training period
  train: {start: 1961, end: 1974}
  validation: {start: 1975, end: 1977}
  test: {start: 1978, end: 1980}

data:
  predictors:
    files: train/ESD_pseudo_reality/predictors/*_1961-1980.nc
    stamp: middle
  target:
    files: train/ESD_pseudo_reality/target/pr_tasmax_*_1961-1980.nc
    stamp: middle

models:
  downscaler:
    task: downscale
    input: predictors
    target: target
    method: quantiles
    members: 10  # as the benchmark asks of an ensemble

evaluation: {wet_threshold: 1}
