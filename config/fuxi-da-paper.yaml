# FuXi-DA with its published settings: 70 channels, 8 frames of 15 observation channels, width 256, ten
# forecast steps in the loss, and 6,000 steps. It takes up to four GPUs, one for each sample of the
# batch, and its data takes about 20 GB.
#
# The paper's data and forecast model are not public in this form, so generated ones stand in. For real work,
# make `state` ERA5, `satellite` a source of kind `satellite`, and `forecast` your own exported model.
name: fuxi-da-paper

splits:
  train: {start: 2020, end: 2020}
  validation: {start: 2021-01-05, end: 2021-01-25, stride: 3}
  test: {start: 2021-02-01, end: 2021-02-14}

data:
  state:  # cells of 0.25°
    kind: atmosphere
    region: [10, 50, 85, 125]
    shape: [160, 160]
    levels: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
    start: 2020-01-01
    length: 1660
  satellite:
    kind: simulated_satellite
    of: state
    frames: [-60, -45, -30, -15, 0, 15, 30, 45]

models:
  forecast:
    task: forecast
    data: state
    variables: &channels [z, t, u, v, r, t2m, u10, v10, msl, tp]
    network: {name: unet, width: 256}
    train: {steps: 6000, batch_size: 8}
    compute: &gpus {gpus: 4, threads: 16, memory_gb: 64, time_limit: 720}

  analysis:
    task: assimilate
    target: state
    variables: *channels
    background: forecast
    observations: satellite
    network: {name: fuxi_da, width: 256, detail: 0}  # `refine: true` adds the two U-Nets of a third party's copy
    start: none
    drop_observations: false
    forecast: forecast
    forecast_steps: 10
    train:
      steps: 6000
      batch_size: 4
      tile: 128
      loss: l1
      optimizer: adamw
      betas: [0.9, 0.999]
      weight_decay: 1.0e-5
      decay_all: true
      clip: null
      export: latest
      learning_rate: 2.0e-3
      schedule: cosine
      warmup_steps: 500
      warmup_from: 1.0e-8
      activation_checkpointing: true
    compute: *gpus
