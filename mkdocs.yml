# Zensical reads this file. "make docs" builds the manual into site/.
site_name: stgraph
site_description: Forecasting on sensor networks
theme:
  font: false
  features:
    - content.code.copy
    - navigation.indexes
    - navigation.tabs
validation:
  invalid_links: true
  invalid_link_anchors: true
  unresolved_references: true
watch:
  - stgraph
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters:
              - "!^_"
              - "!^(extra_repr|train)$"
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
markdown_extensions:
  - admonition
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
extra_css:
  - https://cdn.jsdelivr.net/npm/katex@0.19.16/dist/katex.min.css
extra_javascript:
  - https://cdn.jsdelivr.net/npm/katex@0.19.16/dist/katex.min.js
  - javascripts/render-math.js
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-forecast.md
      - tutorials/own-data.md
      - tutorials/weather-and-holidays.md
      - tutorials/every-night.md
      - tutorials/own-network.md
      - tutorials/recurrent-and-ablation.md
      - tutorials/own-training.md
      - tutorials/from-pyg.md
      - tutorials/from-pyg-temporal.md
      - tutorials/grid-from-trips.md
      - tutorials/many-gpus.md
  - User guide:
      - guide/pipeline.md
      - guide/data-quality.md
      - guide/transforms.md
      - guide/training.md
      - guide/intervals.md
      - guide/metrics.md
      - guide/service.md
      - guide/models.md
      - guide/comparing.md
      - guide/tuning.md
      - guide/reading.md
      - guide/inputs.md
      - guide/glossary.md
  - Reference:
      - API:
          - reference/api/index.md
          - reference/api/data.md
          - reference/api/forecaster.md
          - reference/api/model-selection.md
          - stgraph.nn: reference/api/nn.md
          - stgraph.nn.protocols: reference/api/protocols.md
          - stgraph.models: reference/api/models.md
          - stgraph.transforms: reference/api/transforms.md
          - stgraph.datasets: reference/api/datasets.md
          - stgraph.plot: reference/api/plot.md
          - stgraph.io: reference/api/io.md
          - stgraph.exceptions: reference/api/exceptions.md
      - reference/models.md
      - reference/command-line.md
      - reference/model-file.md
      - reference/limits.md
      - reference/architecture.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/protocol.md
      - benchmarks/accuracy.md
      - benchmarks/ablations.md
      - benchmarks/service.md
      - benchmarks/model-selection.md
      - benchmarks/performance.md
      - The five papers:
          - benchmarks/papers/atgraph.md
          - benchmarks/papers/mtgnn.md
          - benchmarks/papers/lstm-aed.md
          - benchmarks/papers/bilstm.md
          - benchmarks/papers/rgst.md
