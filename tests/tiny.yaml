# Every stage and task, as small as they go.
name: tiny
splits:
  train: {start: 2020-01-01, end: 2020-01-14}
  validation: {start: 2020-01-16, end: 2020-01-19}
  test: {start: 2020-01-21, end: 2020-01-25}
data:
  fine: {kind: atmosphere, shape: [32, 32], levels: [500, 850], length: 100, refinement: 1}
  state: {kind: coarsened, of: fine, factor: 2}
  satellite: {kind: simulated_satellite, of: fine, factor: 2, frames: [-15, 0]}
  stations: {kind: simulated_stations, of: state, count: 12}
models:
  forecast:
    task: forecast
    data: state
    network: {name: unet, width: 8, depth: 1}
    lead_steps: 2
    train: {steps: 4, batch_size: 4, validate_every: 4, tensorboard: false}
    compute: {threads: 1}
  analysis:
    task: assimilate
    target: state
    background: forecast
    observations: [satellite, stations]
    forecast: forecast
    forecast_steps: 1
    lead_steps: 1
    network: {name: fuxi_da, width: 4}
    train: {steps: 4, batch_size: 4, validate_every: 4, tensorboard: false, export: latest}
    compute: {threads: 1}
    diagnostics: {times: 4, shares: [0, 1], folds: 2}
  downscaler:
    task: downscale
    input: state
    target: fine
    variables: [t2m, tp]
    input_variables: [t2m, tp]
    network: {name: stencil, width: 8}
    train: {steps: 4, batch_size: 4, validate_every: 4, tensorboard: false, export: latest}
    compute: {threads: 1}
evaluation: {bootstrap_samples: 100}
