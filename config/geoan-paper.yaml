# GeoAN at its published size and schedule (Song et al. 2025): daily ERA5 at 0.25° to CLDAS at 0.0625°.
# Supply the files, with daily means (sums for rain), and set the dates to theirs. It takes up to four GPUs.
# The batch size and the tile are our choice.
name: geoan-paper

splits:
  train: {start: 2020, end: 2021}
  validation: {start: 2022-01-08, end: 2022, stride: 3}
  test: {start: 2023-01-08, end: 2023}

data:
  era5:
    files: era5/*.nc
    variables: [si10, t2m, sp, tp]
  cldas:
    files: cldas/*.nc
    variables: [si10, t2m, sp, tp]
  terrain:
    files: terrain.nc
    variables: [orog]

models:
  downscaler:
    task: downscale
    input: era5
    target: cldas
    terrain: terrain
    factor: 4
    start: interpolation
    network:
      name: geoan
      width: 108
      heads: 3
      expansion: 4
      own_weights: false
      windows: [2, 2, 2, 2, 2, 2, 5, 5, 5, 5, 5, 5, 10, 10, 10, 10, 10, 10]
    train:
      epochs: 100
      batch_size: 8
      tile: 320
      loss: l1
      optimizer: adamw
      weight_decay: 0.01
      decay_all: true
      clip: null
      deterministic: true
      learning_rate: 0.0001
      validate_epochs: 1
      warmup_steps: 0
      schedule: multistep
      milestones: [20, 40, 60, 80, 90, 95]
      gamma: 0.5
      evaluate: [latest, rmse, psnr, ssim]
    compute: {gpus: 4, threads: 16, memory_gb: 64}
