//! Resources from a TOML file.
