# An ensemble of winter rain and temperature at 11 Iberian stations, from the NCEP reanalysis at 2.5°.
#   snakemake --cores 2 --configfile config/gauges.yaml --config data_dir=DIR
name: gauges

splits:
  train: {start: 1982-12, end: 1995-02}
  validation: {start: 1995-12, end: 1998-02}
  test: {start: 1998-12, end: 2002-02}

data:
  ncep:
    files: iberia/ncep_levels.nc
    stamp: start
  gauges:
    kind: stations
    files: iberia/station_reports.csv.gz
    positions: iberia/stations.csv
    units: {tp: mm, t2m: degC}
    variables: [tp, t2m]
    stamp: start

models:
  downscaler:
    task: downscale
    input: ncep
    target: gauges
    neighbours: [-1, 1]  # a gauge's day ends the next morning, and the ground remembers
    method: quantiles
    compute: {threads: 1}

evaluation: {wet_threshold: 1}
