site_name: imbalance-plugin
theme: readthedocs

nav:
  - Start:
      - index.md
      - tutorial.md
  - Check data:
      - measuring.md
      - auditing.md
      - slices.md
      - gate.md
      - running-a-gate.md
      - sampling-bias.md
  - Split and sample:
      - splitting.md
      - splitting-by-time.md
      - sampling.md
  - Train and measure:
      - remedies.md
      - resampling.md
      - strategies.md
      - weights.md
      - metrics.md
      - thresholds.md
      - many-classes.md
      - anomalies.md
      - scikit-learn.md
  - Scale and extend:
      - scale.md
      - dask.md
      - plugins.md
      - migrating.md
  - Reference:
      - reference/glossary.md
      - reference/promises.md
      - reference/limits.md
      - reference/conventions.md
      - reference/columns.md
      - reference/related-rows.md
      - reference/splits.md
      - reference/sampling.md
      - reference/checks.md
      - reference/report.md
      - reference/gate.md
      - reference/profiles.md
      - reference/slices.md
      - reference/weights.md
      - reference/lazy.md
      - reference/dask.md
      - reference/compare.md
      - reference/metrics.md
      - reference/resampling.md
      - reference/new-rows.md
      - reference/strategies.md
      - reference/plugins.md
      - reference/codes.md
      - reference/api.md
  - The project:
      - performance.md
      - architecture.md

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
