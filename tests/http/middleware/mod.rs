//! The gate as middleware. The tower layer and actix-web each run all of `cases`.

#[cfg(feature = "actix-web")]
mod actix;
mod servers;
mod tower_layer;
