# The drafted model again, with GeoAN as its body.
models:
  downscaler:
    variants:
      geoan: {network: {name: geoan}}
