//! The replay command beside a Python script.

fn main() {}
