site_name: shiftbench
use_directory_urls: false
theme:
  name: mkdocs
  color_mode: auto
  highlightjs: false
hooks: [docs/hooks.py]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            show_signature_annotations: true
            heading_level: 3
nav:
  - Home: index.md
  - Tutorials:
      - A model to deploy: tutorials/engineer.md
      - An honest table: tutorials/researcher.md
      - A plugin of your own: tutorials/author.md
  - Guide:
      - Installing: installing.md
      - Which method: choosing.md
      - Data: data.md
      - Running: running.md
      - Deploying: deploying.md
      - Adapting without labels: adapting.md
      - Benchmarking: bench.md
      - Several devices, and faults: scaling.md
      - Writing a plugin: plugins.md
      - Architecture: architecture.md
  - Results:
      - Accuracy: results.md
      - Speed: speed.md
      - Limits: limits.md
      - Changelog: changelog.md
