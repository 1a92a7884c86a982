"""One TOML file for each known hang."""
