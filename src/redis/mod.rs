//! One limit across a fleet, on Redis or Valkey, alone or as a Cluster.
//!
//! A [`RedisStore`] is a connection, and each [`RedisLimiter`] made from it applies a
//! [`Policy`](crate::Policy) to the usage that the server holds. Decisions are those of the
//! in-process [`RateLimiter`](crate::RateLimiter). One always comes within the timeout: when the
//! server does not answer, it follows [`WhenDown`].
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use ringlimit::Policy;
//! use ringlimit::redis::RedisStore;
//!
//! let store = RedisStore::builder("redis://127.0.0.1").replicas(4).connect().await?;
//! let limiter = store.limiter("api", Policy::parse("sliding-window-log", "100/1m")?)?;
//! if let Some(wait) = limiter.check("alice").await.retry_after() {
//!     println!("try again in {wait:?}");
//! }
//! # Ok(())
//! # }
//! ```

mod denials;
mod error;
mod fallback;
mod group;
mod keys;
mod limiter;
mod link;
mod request;
mod reservation;
mod rules;
mod script;
mod store;

pub use self::error::Error;
pub use self::group::check_all;
pub use self::limiter::RedisLimiter;
pub use self::reservation::Reservation;
pub use self::store::{Builder, RedisStore, WhenDown};
