//! A reverse proxy on Pingora.

fn main() {}
