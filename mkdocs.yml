site_name: purejaxppo
site_description: PPO in JAX and Flax, as one compiled function
# So that the pages also open as files. Only the search needs a server.
use_directory_urls: false
exclude_docs: "*.py*"
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, notebooks, purejaxppo]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            # The methods named here serve the loop, and not its users.
            filters:
              - "!^_"
              - "!^(from_record|in_training|with_next_key|traced_action_space|series)$"
              - "!^(model_fields|model_summary|inert|control_facts|with_changes|mjx_model|with_episode_limit)$"
              - "!^(dists|values|network|for_env)$"

nav:
  - Start:
      - Overview: index.md
      - Installing: install.md
      - A first agent: tutorial.md
  - Recipes:
      - Your own task, trained and exported: own-task.md
      - Your own robot, in MuJoCo: robots.md
      - A new idea beside PPO: new-idea.md
      - From runs to a paper: comparing.md
      - When it does not learn: not-learning.md
      - Coming from another library: migration.md
  - Notebooks:
      - notebooks/1-quickstart.md
      - notebooks/2-sweeps.md
      - notebooks/3-own-environment.md
      - notebooks/4-brax.md
      - notebooks/5-research.md
      - notebooks/6-robot.md
  - Training:
      - In Python: training.md
      - Runs and checkpoints: runs.md
      - Sweeps: sweeps.md
      - Devices and hosts: devices.md
      - Recording: rendering.md
      - Export: export.md
  - Environments:
      - In JAX: environments.md
      - More suites: suites.md
      - Gymnasium: gymnasium.md
      - Games: games.md
      - Wrappers: wrappers.md
  - Research:
      - Extensions: extensions.md
      - Objectives, levels, trials and demonstrations: research.md
      - Your own parts: own-parts.md
  - How it works:
      - What each option computes: options.md
      - Architecture: architecture.md
      - The defaults, measured: defaults.md
      - Native kernels: kernels.md
      - Speed and learning: results.md
  - Reference:
      - Python: api.md
      - Commands: commands.md
      - Settings: settings.md
      - Presets: presets.md
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
