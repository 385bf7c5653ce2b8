# The manual as a web site. `make docs` builds it.
site_name: Muster
site_dir: build/site
strict: true
hooks: [scripts/site_pages.py]

theme:
  name: material
  font: false  # The theme would otherwise load its fonts from another host.
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra: {generator: false}
extra_css: [site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false  # It reads the sources and stubs, so the site needs no build of Muster.
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: /source/

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/pytorch-model.md
      - tutorials/own-algorithm.md
      - tutorials/cpp-executors.md
      - tutorials/from-tff.md
      - tutorials/from-flower.md
  - Guides:
      - guides/install.md
      - Training:
          - guides/pytorch.md
          - guides/training.md
          - guides/privacy.md
          - guides/results.md
          - guides/gpu.md
      - Sites:
          - guides/sites.md
          - guides/site-administration.md
          - guides/certificates.md
          - guides/site-computations.md
      - Computations:
          - guides/python-computations.md
          - guides/tff.md
          - guides/builder.md
          - guides/own-ops.md
          - guides/embedding.md
      - Pools and servers:
          - guides/pools.md
          - guides/serving.md
          - guides/cluster.md
          - guides/operations.md
          - guides/kubernetes.md
  - Reference:
      - reference/glossary.md
      - reference/command-line.md
      - reference/python-api.md
      - Training:
          - reference/algorithms.md
          - reference/aggregators.md
          - reference/tables.md
          - reference/images.md
      - Sites:
          - reference/site-data.md
          - reference/site-policy.md
          - reference/secure-aggregation.md
          - reference/threat-model.md
      - Computations:
          - reference/python.md
          - reference/executors.md
          - reference/remote.md
          - reference/ops.md
          - reference/gpu-ops.md
          - reference/datasets.md
          - reference/randomness.md
          - reference/file-format.md
      - reference/limits.md
      - Changelog: source/CHANGELOG.md
  - benchmarks.md
  - Maintainers:
      - maintainers/contributing.md
      - architecture.md
      - maintainers/internals.md
      - maintainers/adding-ops.md
      - maintainers/neural-networks.md
      - maintainers/gpu-compiler.md
