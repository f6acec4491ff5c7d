//! One limit across a fleet, on Redis or Valkey, alone, under Sentinel or as a Cluster.
//!
//! A [`RedisStore`] is a connection, and each [`RedisLimiter`] made from it applies a
//! [`Policy`](crate::Policy) to the usage that the server holds. Decisions are those of the
//! in-process [`RateLimiter`](crate::RateLimiter). One always comes within about the timeout:
//! when the server is out, it follows [`WhenDown`].
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use ringlimit::Policy;
//! use ringlimit::redis::RedisStore;
//!
//! let store = RedisStore::connect("redis://127.0.0.1").await?;
//! let limiter = store.limiter("api", Policy::parse("sliding-window-log", "100/1m")?)?;
//! if let Some(wait) = limiter.check("alice").await.retry_after() {
//!     println!("try again in {wait:?}");
//! }
//! # Ok(())
//! # }
//! ```

mod calls;
mod claim;
mod corrections;
mod denials;
mod error;
mod fallback;
mod group;
mod keys;
mod limiter;
mod link;
mod local;
mod lockouts;
mod migration;
mod outage;
#[cfg(feature = "http")]
mod plans;
mod policies;
mod receipt;
mod registry;
mod request;
mod reservation;
#[cfg(feature = "http")]
mod resource;
mod rules;
mod script;
mod shared;
mod stats;
mod store;
mod terms;
mod unanswered;
mod wait;

pub use self::error::Error;
pub use self::group::check_all;
pub use self::limiter::RedisLimiter;
pub use self::link::Cause;
#[cfg(feature = "http")]
pub(crate) use self::plans::{RedisCharge, RedisPlan};
pub use self::registry::RedisRegistry;
pub use self::reservation::Reservation;
pub use self::shared::WhenDown;
pub use self::stats::StoreStats;
pub use self::store::{Builder, RedisStore};
