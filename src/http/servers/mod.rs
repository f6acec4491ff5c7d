//! The gate as a part of each kind of server.

#[cfg(feature = "actix-web")]
pub(crate) mod actix;
#[cfg(feature = "tower-service")]
mod body;
#[cfg(feature = "tower-service")]
pub(crate) mod outbound;
#[cfg(feature = "pingora")]
mod pingora;
#[cfg(feature = "tower-service")]
pub(crate) mod tower;
