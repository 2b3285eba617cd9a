# Assimilate real Météo-France reports into 12 h forecasts, with no gridded truth: the model learns to predict
# stations that it is not shown. It is scored at each fold of the stations by its fit without them.
#   snakemake --cores 2 --configfile config/france.yaml --config data_dir=DIR
name: france

splits:
  train: {start: 2020, end: 2022-06}
  validation: {start: 2022-07, end: 2022}
  test: {start: 2023, end: 2023}

data:
  background:
    files: europe/background.nc
    origin: forecast
  terrain:
    files: europe/terrain.nc
    variables: [orog, lsm]
  synop:
    kind: stations
    files: france/synop_*.csv.gz
    positions: synop/postesSynop.csv
    variables: [msl, t2m]

models:
  analysis:
    task: assimilate
    background: background
    background_lead: 2
    observations: synop
    terrain: terrain
    compute: {threads: 1}
