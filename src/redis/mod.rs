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

mod corrections;
mod denials;
mod error;
mod fallback;
#[cfg(feature = "http")]
mod for_gate;
mod group;
mod keys;
mod limiter;
mod link;
mod local;
mod lockouts;
mod policies;
mod receipt;
mod registry;
mod request;
mod reservation;
mod rules;
mod script;
mod shared;
mod stats;
mod store;
mod unanswered;
mod wait;

pub use self::error::Error;
#[cfg(feature = "http")]
pub(crate) use self::for_gate::{PreparedPolicy, RedisRequest};
pub use self::group::check_all;
pub use self::limiter::RedisLimiter;
pub use self::link::Cause;
pub use self::registry::RedisRegistry;
pub use self::reservation::Reservation;
pub use self::shared::WhenDown;
pub use self::stats::StoreStats;
pub use self::store::{Builder, RedisStore};
