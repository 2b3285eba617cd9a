# The study of radar.yaml, with members that are drawn by flow matching. On a GPU, raise `width` and `steps`.
#   snakemake --cores 2 --configfile config/radar-flow.yaml --config data_dir=DIR
name: radar-flow

splits:
  train: {start: 2015-07-22, end: 2015-07-26}
  validation: {start: 2015-07-27, end: 2015-07-27}
  test: {start: 2015-07-28, end: 2015-07-29}

data:
  radar: {files: radar/rain.nc}
  coarse: {kind: coarsened, of: radar, factor: 4}

models:
  downscaler:
    task: downscale
    input: coarse
    target: radar
    neighbours: [-1, 1]
    conserve: true
    start: interpolation
    method: flow
    sampler_steps: 6
    network: {name: unet, width: 24, depth: 2}
    train:
      steps: 6000
      batch_size: 16
      tile: 24
      learning_rate: 0.003
      betas: [0.9, 0.99]
      ema: 0.995
      validate_every: 6000
      export: latest  # the day of validation has too little rain to choose by
    compute: {threads: 1}

evaluation: {wet_threshold: 0.01}
