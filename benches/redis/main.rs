//! The Redis limiter beside a sorted-set script.

fn main() {}
