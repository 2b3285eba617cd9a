# The training benchmark on one GPU: both networks at their published size, on generated data.
name: gpu
splits:
  train: {start: 2020-01-01, end: 2020-01-12}
  validation: {start: 2020-01-13, end: 2020-01-16}
  test: {start: 2020-01-17, end: 2020-01-20}
data:
  state:
    kind: atmosphere
    region: [10, 50, 85, 125]
    shape: [160, 160]
    levels: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
    length: 80
    refinement: 1
  satellite: {kind: simulated_satellite, of: state}
  fine: {kind: atmosphere, region: [20, 40, 95, 115], shape: [320, 320], levels: [850], length: 80, refinement: 1}
  coarse: {kind: coarsened, of: fine, factor: 4, variables: &surface [u10, t2m, sp, tp]}
models:
  forecast:
    task: forecast
    data: state
    variables: &channels [z, t, u, v, r, t2m, u10, v10, msl, tp]
    network: {name: unet, width: 256}
    train: {steps: 20, batch_size: 2, learning_rate: 1.0e-4, export: latest, validate_every: 20}
    compute: &gpu {gpus: 1, threads: 8}
  fuxi_da:
    task: assimilate
    target: state
    variables: *channels
    background: forecast
    observations: satellite
    forecast: forecast
    forecast_steps: 10
    control: false
    network: {name: fuxi_da, width: 256, detail: 0}
    start: none
    train: &short
      steps: 60
      batch_size: 4
      tile: 128
      learning_rate: 1.0e-4
      validate_every: 1000
      log_every: 10
      compile: true
    compute: *gpu
  geoan:
    task: downscale
    input: coarse
    target: fine
    variables: *surface
    network:
      name: geoan
      width: 108
      heads: 3
      expansion: 4
      windows: [2, 2, 2, 2, 2, 2, 5, 5, 5, 5, 5, 5, 10, 10, 10, 10, 10, 10]
    train: {<<: *short, tile: 320}
    compute: *gpu
