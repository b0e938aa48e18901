site_name: Retinue
site_description: A Python runtime for teams of LLM agents.
use_directory_urls: false
theme:
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warnings: false}
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - promises.md
  - Build a team:
      - guides/members.md
      - guides/tools.md
      - guides/context.md
      - guides/models.md
      - guides/local-model.md
      - guides/events.md
      - guides/failures.md
      - guides/extending.md
  - Pause, resume and chat:
      - guides/durability.md
      - guides/sessions.md
      - guides/context-window.md
      - guides/timers.md
      - guides/managing-runs.md
  - Search and remember:
      - guides/knowledge.md
      - guides/memory.md
      - guides/tool-search.md
      - guides/skills.md
      - guides/embedders.md
  - Connect:
      - guides/mcp.md
      - guides/openapi.md
      - guides/ag-ui.md
      - guides/a2a.md
      - guides/workspace.md
      - guides/software-team.md
  - Serve many customers:
      - guides/server.md
      - guides/access.md
      - guides/tenants.md
      - guides/approvals.md
      - guides/usage.md
      - guides/security.md
  - Deploy:
      - guides/containers.md
      - guides/deployment.md
      - guides/operations.md
      - guides/changing-code.md
      - guides/upgrading.md
  - Test and inspect:
      - guides/testing.md
      - guides/evals.md
      - guides/inspector.md
      - guides/tracing.md
  - Reference:
      - reference/api.md
      - reference/cli.md
      - reference/agent-files.md
      - reference/storage.md
      - guides/coming-from.md
  - How it works:
      - code-map.md
      - how-it-works/performance.md
      - how-it-works/task-benchmarks.md
