//! A reverse proxy on tower.

fn main() {}
