# DeepESD and a U-Net in place of the network of config/iberia.yaml, with its inputs and its way of drawing members. The
# tables show the variant of each that does best on validation data. `deepesd_alone` has the published layers and no ridge.
models:
  downscaler:
    variants:
      deepesd_alone-1:
        network: {name: deepesd}
        start: interpolation
        train: {learning_rate: 0.001, weight_decay: 1}
      deepesd-1:
        network: {name: deepesd, filters: [50, 25, 4]}
        start: ridge
        train: {steps: 800, learning_rate: 0.001, validate_every: 200}
      deepesd-2:
        network: {name: deepesd, filters: [50, 25, 4]}
        start: ridge
        train: {steps: 800, learning_rate: 0.002, weight_decay: 10, validate_every: 200}
      deepesd-3:
        network: {name: deepesd, filters: [50, 25, 1]}
        start: ridge
        train: {steps: 800, learning_rate: 0.003, validate_every: 200}
      unet-1:
        network: {name: unet, width: 8, depth: 2}
        start: ridge
        train: {weight_decay: 1}
      unet-2:
        network: {name: unet, width: 12, depth: 1}
        start: ridge
        train: {learning_rate: 0.004}
