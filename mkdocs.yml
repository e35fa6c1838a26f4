# `mkdocs build` writes the manual to site/, and fails on a broken link. `mkdocs serve` shows it.
site_name: retailkit
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks:
  - tools/manual/root_pages.py
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            filters: ["!^_", "^__call__$", "^__version__$"]
nav:
  - Start:
      - Overview: index.md
      - tutorial.md
  - Collect images:
      - products.md
      - capture.md
      - detector.md
      - synthesis.md
  - Label them:
      - matching.md
      - shelves.md
      - labels.md
      - review.md
  - Finish the dataset:
      - splits.md
      - publishing.md
      - building.md
  - Recognise products:
      - training.md
      - models.md
  - Look up:
      - datasets.md
      - recipes.md
      - methods.md
      - library.md
      - api.md
      - formats.md
      - benchmarks.md
      - licences.md
      - CHANGELOG.md
      - CONTRIBUTING.md
