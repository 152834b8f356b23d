site_name: stochflow
theme: { name: readthedocs, highlightjs: false }
extra_css: [style.css]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
markdown_extensions: [{ pymdownx.highlight: { noclasses: true, pygments_style: friendly } }, pymdownx.superfences, tables, { toc: { permalink: true, toc_depth: 3 } }]
validation: { anchors: warn, omitted_files: warn }
nav:
  - index.md
  - concepts.md
  - Particles and densities:
      - experiments.md
      - steps.md
      - sampling.md
      - weights.md
      - components.md
      - systems.md
      - extending.md
      - compiler.md
      - gpu.md
      - densities.md
      - studies.md
      - command.md
  - Transforms and queues:
      - inversion.md
      - rbm.md
      - rbm-accuracy.md
      - rbm-methods.md
      - neural.md
      - networks.md
      - networks-calls.md
      - networks-staffing.md
      - networks-load-tests.md
      - networks-file.md
      - networks-accuracy.md
  - Tutorials:
      - tutorials/functional.md
      - tutorials/network.md
      - tutorials/kuramoto.md
      - tutorials/game.md
      - tutorials/keller-segel.md
      - tutorials/bayes.md
      - tutorials/evidence.md
      - tutorials/birth-death.md
      - tutorials/annealing.md
      - tutorials/plugin.md
  - Reference:
      - api.md
      - formats.md
      - performance.md
      - limits.md
      - architecture.md
      - changelog.md
