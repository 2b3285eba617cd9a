# Cycle through all of 2024: each analysis of 65 simulated stations is forecast 6 h ahead, and becomes the
# next background. Optimal interpolation is cycled in the same way.
#   snakemake --cores 2 --configfile config/cycling.yaml --config data_dir=DIR
name: cycling

splits:
  train: {start: 2020, end: 2022}
  validation: {start: 2023, end: 2023, stride: 7}
  test: {start: 2024, end: 2024}

data:
  era5:
    files: europe/era5_*.nc
    variables: [msl, t2m]
  terrain:
    files: europe/terrain.nc
    variables: [orog, lsm]
  stations:
    kind: stations
    files: europe/stations.csv.gz
    origin: simulated
    errors: {msl: 50, t2m: 1.0}

models:
  forecast:
    task: forecast
    data: era5
    terrain: terrain
    network: {name: unet, width: 32, depth: 1}
    rollout_steps: 2
    train:
      steps: 1200
      batch_size: 8
      learning_rate: 0.005
      betas: [0.9, 0.95]
      weight_decay: 0.1
      ema: 0.98
      loss: mse
      validate_every: 600
    compute: {threads: 1}

  analysis:
    task: assimilate
    target: era5
    background: forecast
    background_lead: 2
    forecast: forecast
    observations: stations
    terrain: terrain
    network: {name: covariance, width: 24}
    fresh_reports: 1.0
    control: false
    cycling: {}
    train:
      steps: 700
      batch_size: 8
      learning_rate: 0.004
      betas: [0.9, 0.98]
      weight_decay: 0.1
      schedule: linear
      warmup_steps: 40
      ema: 0.98
      loss: mse
      variable_weights: {msl: 4}
      validate_every: 350
    compute: {threads: 1}
