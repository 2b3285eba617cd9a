# Train on simulated reports, then analyse the real Météo-France reports of December 2024, and score the
# analyses at stations that they were not given. ERA5 assimilates these stations, so it is not independent of them.
#   snakemake --cores 2 --configfile config/synop.yaml --config data_dir=DIR
name: synop

splits:
  train: {start: 2020, end: 2022}
  validation: {start: 2023, end: 2023, stride: 7}
  test: {start: 2024-12, end: 2024-12}

data:
  era5:
    files: europe/era5_*.nc
    variables: [msl, t2m]
  background:
    files: europe/background.nc
    origin: forecast
  terrain:
    files: europe/terrain.nc
    variables: [orog, lsm]
  simulated:
    kind: simulated_stations
    of: era5
    count: 100
    noise: {msl: 50, t2m: 1.5}
  synop:
    kind: stations
    files: synop/synop.202412.csv.gz
    positions: synop/postesSynop.csv
    variables: [msl, t2m]
    # Mostly the difference between a point and a cell of 1°. These are assumed, not fitted to the reports.
    errors: {msl: 50, t2m: 1.5}

models:
  analysis:
    task: assimilate
    target: era5
    background: background
    background_lead: 2
    observations: simulated
    terrain: terrain
    network: {name: covariance, width: 24}
    fresh_reports: 1.0
    control: false
    withheld: {observations: synop, folds: 7}
    train:
      steps: 1000
      batch_size: 8
      learning_rate: 0.004
      betas: [0.9, 0.98]
      weight_decay: 0.1
      schedule: linear
      warmup_steps: 40
      ema: 0.98
      loss: mse
      variable_weights: {msl: 4}
      validate_every: 500
    compute: {threads: 1}
