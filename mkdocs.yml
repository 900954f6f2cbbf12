site_name: qqjax
site_description: Quantile-on-quantile regression in JAX

# Links then work from a folder on disk as well as from a server.
use_directory_urls: false

theme:
  name: material
  font: false # the theme's fonts would come from the web
  icon:
    logo: material/grid
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Start:
      - Overview: index.md
      - From two downloads to a paper: paper.md
      - From R and Stata: from-r-and-stata.md
      - The command line: command-line.md
  - A study:
      - Data: data.md
      - Reading files: files.md
      - The method: method.md
      - Settings: settings.md
      - The bandwidth: bandwidth.md
      - Inference: inference.md
      - Figures and export: figures.md
  - Further estimators:
      - Quantile regression: quantile-regression.md
      - Several markets, and panels: groups.md
      - Over time: over-time.md
      - Differentiable research: core.md
  - Reference:
      - API: api.md
      - Limits and platforms: limits.md
      - Performance: performance.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            line_length: 80
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
