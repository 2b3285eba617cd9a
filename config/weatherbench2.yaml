# FuXi's 70 channels from WeatherBench 2's public ERA5, and a forecast model on them.
#   snakemake --cores 8 --configfile config/weatherbench2.yaml
# Written from https://weatherbench2.readthedocs.io/en/latest/data-guide.html. It has run against a local
# store with the same names, and never against the public one.
name: weatherbench2

splits:
  train: {start: 2016, end: 2018}
  validation: {start: 2019, end: 2019, stride: 7}
  test: {start: 2020, end: 2020}

data:
  era5:
    # The 1.5° grid: 12 GB a year before compression. FuXi's own 0.25° grid is 35 times that, in
    # 1959-2023_01_10-wb13-6h-1440x721_with_derived_variables.zarr of the same folder.
    files: https://storage.googleapis.com/weatherbench2/datasets/era5/1959-2023_01_10-6h-240x121_equiangular_with_poles_conservative.zarr
    period: {start: 2016, end: 2020}
    levels: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
    variables:
      - z=geopotential
      - t=temperature
      - u=u_component_of_wind
      - v=v_component_of_wind
      - r=relative_humidity
      - t2m=2m_temperature
      - u10=10m_u_component_of_wind
      - v10=10m_v_component_of_wind
      - msl=mean_sea_level_pressure
      - tp=total_precipitation_6hr
      - orog=geopotential_at_surface
      - lsm=land_sea_mask
    units: {r: "1", tp: m}  # WeatherBench derives these two, and its relative humidity is a fraction

models:
  forecast:
    task: forecast
    data: era5
    network: {name: unet, width: 256, depth: 4}
    train: {steps: 20000, batch_size: 8}
