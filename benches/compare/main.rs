//! ringlimit beside its peers.

fn main() {}
