# The demo: everything is generated, so it needs no download. Its gains describe the simulator, not real skill.
name: demo
seed: 1

splits:
  train: {start: 2020, end: 2020}
  validation: {start: 2021-01-03, end: 2021-01-26}
  test: {start: 2021-02-01, end: 2021-03-31}

data:
  world:  # the truth, on cells of about 50 km
    kind: atmosphere
    region: [30, 62, -16, 24]
    shape: [64, 64]
    levels: [300, 500, 700]
    start: 2020-01-01
    length: 1824
    refinement: 1
  state:  # what the forecast model and the analysis see of it
    kind: coarsened
    of: world
    factor: 2
    variables: [z, t, u, v, r, t2m, msl]
  coarse:  # what the downscaler starts from
    kind: coarsened
    of: world
    factor: 4
    variables: [t2m, u10, v10, sp, tp]
  satellite: {kind: simulated_satellite, of: world, factor: 2, frames: [-30, 30]}
  stations: {kind: simulated_stations, of: state, count: 60, variables: [t2m, msl]}

models:
  forecast:
    task: forecast
    data: state
    network: {name: unet, width: 48, depth: 1}
    lead_steps: 2
    train:
      steps: 500
      batch_size: 8
      learning_rate: 0.006
      betas: [0.9, 0.95]
      validate_every: 500
    compute: {threads: 1}

  analysis:  # FuXi-DA corrects mos_oi's analyses; a control that sees no observations is trained beside it
    task: assimilate
    target: state
    background: forecast
    background_lead: 2
    observations: [satellite, stations]
    network: {name: fuxi_da, width: 8}
    history: [1]
    forecast: forecast
    forecast_steps: 1
    lead_steps: 2
    train:
      steps: 400
      batch_size: 8
      optimizer: muon
      learning_rate: 0.01
      betas: [0.9, 0.95]
      schedule: linear
      loss: mse
      validate_every: 400
    compute: {threads: 1}

  downscaler:
    task: downscale
    input: coarse
    target: world
    variables: [t2m, u10, v10, sp, tp]
    network: {name: geoan, width: 18, windows: [2], own_weights: true}
    start: ridge
    train:
      steps: 360
      batch_size: 8
      learning_rate: 0.012
      weight_decay: 0.1
      betas: [0.9, 0.95]
      schedule: linear
      loss: huber
      export: rmse
      validate_every: 360
    compute: {threads: 1}
