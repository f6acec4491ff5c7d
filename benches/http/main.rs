//! The cost of the HTTP front ends.

fn main() {}
