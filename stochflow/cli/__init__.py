"""The `stochflow` command, its TOML files and the shipped examples."""
