//! The `ringlimit` command.

fn main() {}
