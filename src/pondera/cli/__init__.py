"""The `pondera` command: argument parsing and display only."""
