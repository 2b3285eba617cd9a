# Assimilate real satellite products (SMAP soil moisture, CYGNSS reflectivity) into weekly forecasts of ERA5's soil
# water over Sindh. Both have gaps, and neither is in the state's own terms.
#   snakemake --cores 2 --configfile config/soil.yaml --config data_dir=DIR
name: soil

splits:  # the monsoon of 2023 is cut in two, so that training and validation both have rain
  train: {start: 2022, end: 2023-07-20}
  validation: {start: 2023-07-21, end: 2023}
  test: {start: 2024, end: 2024}

data:
  era5:
    files: soil/era5.nc
  background:
    files: soil/background.nc
    origin: forecast
  satellites:
    files: soil/satellite.nc

models:
  analysis:
    task: assimilate
    target: era5
    background: background
    observations: satellites
    # With some 70 times to learn from, a small network makes a small correction to the regression that it starts from.
    network: {name: fuxi_da, width: 4, detail: 16}
    train:
      steps: 100
      batch_size: 8
      learning_rate: 0.001
      weight_decay: 0.3
      schedule: linear
      warmup_steps: 10
      ema: 0.9
      loss: huber
      validate_every: 10
    compute: {threads: 1}
