site_name: dgtf
site_description: Domain generalization for Keras 3 and TensorFlow
strict: true
use_directory_urls: false  # So that site/index.html works without a server.
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would come from a CDN.
extra_css: [site.css]

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstring_examples.py]
            heading_level: 3
            show_root_heading: true
            show_source: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true

nav:
  - index.md
  - installation.md
  - Tutorial: tutorial.md
  - Guides:
      - which-method.md
      - guides/new-site.md
      - fine-tuning.md
      - keras.md
      - guides/own-method.md
  - Manual:
      - data.md
      - recipes.md
      - runs.md
      - studies.md
      - reports.md
      - serving.md
      - sites.md
      - scaling.md
  - Methods:
      - methods/vdn.md
      - methods/auglearn.md
      - methods/baselines.md
  - Reference:
      - results.md
      - performance.md
      - api.md
      - architecture.md
