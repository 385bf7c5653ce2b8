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
      - install.md
      - Training:
          - pytorch.md
          - training.md
          - privacy.md
          - results.md
          - gpu.md
      - Sites:
          - sites.md
          - site-administration.md
          - certificates.md
          - site-computations.md
      - Computations:
          - python-computations.md
          - tff.md
          - builder.md
          - own-ops.md
          - embedding.md
      - Pools and servers:
          - pools.md
          - serving.md
          - cluster.md
          - operations.md
          - kubernetes.md
  - Reference:
      - glossary.md
      - command-line.md
      - python-api.md
      - Training:
          - algorithms.md
          - aggregators.md
          - tables.md
          - images.md
      - Sites:
          - site-data.md
          - site-policy.md
          - secure-aggregation.md
          - threat-model.md
      - Computations:
          - python.md
          - executors.md
          - remote.md
          - ops.md
          - gpu-ops.md
          - datasets.md
          - randomness.md
          - file-format.md
      - limits.md
      - Changelog: source/CHANGELOG.md
  - benchmarks.md
  - Maintainers:
      - contributing.md
      - architecture.md
      - internals.md
      - adding-ops.md
      - neural-networks.md
      - gpu-compiler.md
