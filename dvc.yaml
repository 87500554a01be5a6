# `dvc repro` runs the study that params.yaml names. docs/paper.md describes each stage.
# DVC stores and replaces only what lies in reports/${study}. Other commands share data/ and mlruns/.
vars:
  - studies: {}

stages:
  # Only for studies of your own: looks for changes in their folders on every run.
  scan:
    foreach: ${studies}
    do:
      cmd: python -m pipelines.stages scan ${key}
      always_changed: true
      outs:
        - pipelines/scans/${key}.json: {cache: false}

  download:
    cmd: python -m pipelines.stages download
    params:
      - params.yaml:
    deps: [pipelines/scans, ida/data, ida/encoders, ida/studies]
    outs:
      - data/raw: {cache: false, persist: true}
      - reports/${study}/stages/download.json

  validate:
    cmd: python -m pipelines.stages validate
    deps:
      - ida/data
      - reports/${study}/stages/download.json
    outs:
      - reports/${study}/stages/validate.json

  colour:
    cmd: python -m pipelines.stages colour
    deps:
      - ida/data
      - reports/${study}/stages/download.json
      - reports/${study}/stages/validate.json
    outs:
      - data/colored: {cache: false, persist: true}
      - reports/${study}/stages/colour.json

  features:
    cmd: python -m pipelines.stages features
    deps:
      - reports/${study}/stages/download.json
      - reports/${study}/stages/colour.json
    outs:
      - data/features: {cache: false, persist: true}
      - reports/${study}/stages/features.json

  train:
    cmd: python -m pipelines.stages train
    params:
      - params.yaml:
    deps:
      - ida
      - reports/${study}/stages/download.json
      - reports/${study}/stages/features.json
    outs:
      - reports/${study}/stages/train.json
      # It persists, so that the stage finds the runs that `dvc pull` brought.
      - reports/${study}/trained: {persist: true}

  analyse:
    cmd: python -m pipelines.stages analyse
    params:
      - params.yaml:
    deps:
      - ida/evidence
      - ida/studies
      - reports/${study}/stages/download.json
      - reports/${study}/stages/train.json
      - reports/${study}/trained
    outs:
      - reports/${study}/results.csv
    metrics:
      - reports/${study}/metrics.json

  report:
    cmd: python -m pipelines.stages report
    params:
      - params.yaml:
    deps:
      - ida/report
      - ida/studies/report
      - reports/${study}/stages/train.json
      - reports/${study}/results.csv
    outs:
      - reports/${study}/report.html
      - reports/${study}/summary.md
      - reports/${study}/tables.md
      - reports/${study}/tables.tex
      - reports/${study}/plots

plots:
  - reports/${study}/plots/accuracy.csv:
      {template: ida/report/templates/dvc-dots.json, x: accuracy, y: task}
  - reports/${study}/plots/colored.csv:
      {template: ida/report/templates/dvc-lines.json, x: P, y: accuracy}
  - reports/${study}/plots/losses.csv:
      {template: ida/report/templates/dvc-lines.json, x: step, y: value}
