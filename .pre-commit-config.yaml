repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: uv run ruff check --fix, language: system, types: [python]}
      - {id: format, name: format, entry: uv run ruff format, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: uv run mypy, language: system, types: [python], pass_filenames: false}
      - {id: imports, name: imports, entry: uv run lint-imports, language: system, types: [python], pass_filenames: false}
