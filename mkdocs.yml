site_name: imbalance-plugin
theme: readthedocs

nav:
  - index.md
  - tutorial.md
  - columns.md
  - auditing.md
  - gate.md
  - slices.md
  - sampling-bias.md
  - splitting.md
  - splitting-by-time.md
  - resampling.md
  - sampling.md
  - strategies.md
  - weights.md
  - metrics.md
  - remedies.md
  - many-classes.md
  - scale.md
  - dask.md
  - plugins.md
  - migrating.md
  - codes.md
  - performance.md
  - architecture.md
  - api.md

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
