# Made the archives beside it, one for each format, with every built-in network. They are never made again.
# Format 1 has no `ensemble`, `sites` or `kriging`, and only format 3 has `quantiles` and `flow`. Its folder `applied` holds
# what `isopleth.assimilate` gave for `kriging`, whose scored predictions are by folds.
name: study
results_dir: .
splits:
  train: {start: 2020-01-01, end: 2020-01-07}
  validation: {start: 2020-01-08, end: 2020-01-09}
  test: {start: 2020-01-10, end: 2020-01-11}
data:
  fine: {kind: atmosphere, shape: [16, 16], levels: [500], length: 44, refinement: 1}
  state: {kind: coarsened, of: fine, factor: 2, variables: [t, t2m, msl, tp]}
  satellite: {kind: simulated_satellite, of: fine, factor: 2, frames: [0]}
  stations: {kind: simulated_stations, of: state, count: 6}
models:
  forecast:
    task: forecast
    data: state
    network: {name: unet, width: 4, depth: 1}
    lead_steps: 1
    train: &train {steps: 4, batch_size: 2, warmup_steps: 0, export: latest, validate_every: 4, tensorboard: false}
  analysis:
    task: assimilate
    target: state
    background: forecast
    observations: [satellite, stations]
    control: false
    network: {name: fuxi_da, width: 2}
    train: *train
    variants:
      covariance: {network: {name: covariance, width: 4, rank: 1, cell_features: 2}, history: [1]}
  downscaler:
    task: downscale
    input: state
    target: fine
    variables: [t2m, tp]
    input_variables: [t2m, tp]
    network: {name: stencil, width: 4, radius: 1}
    train: *train
    variants:
      geoan: {network: {name: geoan, width: 3, windows: [2]}}
      ensemble: {ensemble: true}
      flow: {method: flow, sampler_steps: 2, members: 3, network: {name: unet, width: 4, depth: 1}}
  sites:
    task: downscale
    input: state
    target: stations
    variables: [t2m]
    network: {name: stencil, width: 4, radius: 1}
    train: *train
  quantiles:
    task: downscale
    input: state
    target: stations
    variables: [t2m]
    method: quantiles
    members: 3
    network: {name: mlp, width: 4}
    train: *train
  kriging:
    task: assimilate
    background: state
    observations: stations
    withhold: 0.3
    control: false
    network: {name: kriging}
    train: *train
