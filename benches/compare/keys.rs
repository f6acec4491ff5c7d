//! Keys, and the order in which they are asked.

use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr};

use fastrand::Rng;

/// A key in the type that a user of any contender would hold it in.
pub trait Subject: ringlimit::Key + Hash + Eq + Clone + Send + Sync + 'static {
    /// rate-net's fastest call for this type.
    fn ask_rate_net(
        &self,
        limiter: &rate_net::RateLimiter<impl clock_lib::Clock + Clone>,
    ) -> rate_net::Decision;
}

impl Subject for String {
    #[inline]
    fn ask_rate_net(
        &self,
        limiter: &rate_net::RateLimiter<impl clock_lib::Clock + Clone>,
    ) -> rate_net::Decision {
        limiter.check_bytes(self)
    }
}

macro_rules! subjects_by_value {
    ($($type:ty),*) => {$(
        impl Subject for $type {
            #[inline]
            fn ask_rate_net(&self, limiter: &rate_net::RateLimiter<impl clock_lib::Clock + Clone>) -> rate_net::Decision {
                limiter.check(*self)
            }
        }
    )*};
}
subjects_by_value!(u64, IpAddr);

/// 13 bytes.
pub fn short_id(index: usize) -> String {
    format!("user:{index:08}").as_str().to_owned()
}

/// 24 bytes.
pub fn api_key(index: usize) -> String {
    format!("sk_live_{:016x}", integer(index))
        .as_str()
        .to_owned()
}

/// 36 bytes of text.
pub fn uuid(index: usize) -> String {
    let hex = format!("{:032x}", Rng::with_seed(index as u64).u128(..));
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}

/// Distinct and scattered. Nothing connects to them.
pub fn address(index: usize) -> IpAddr {
    Ipv4Addr::from((index as u32).wrapping_mul(0x9e37_79b1)).into()
}

pub fn integer(index: usize) -> u64 {
    (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    Uniform(usize),
    /// The key of rank `r` is asked in proportion to `1 / r`.
    Zipf(usize),
}

impl Spread {
    pub fn keys(self) -> usize {
        let (Self::Uniform(keys) | Self::Zipf(keys)) = self;
        keys
    }

    pub fn name(self) -> String {
        let count = match self.keys() {
            1 => return "1 key".to_owned(),
            keys @ ..1_000_000 => format!("{}k", keys / 1_000),
            keys => format!("{}M", keys / 1_000_000),
        };
        match self {
            Self::Uniform(_) => format!("{count} uniform"),
            Self::Zipf(_) => format!("{count} Zipf"),
        }
    }

    /// Requests, each with a key of its own in memory, as if just read off the wire.
    pub fn requests<K>(self, key: impl Fn(usize) -> K) -> Vec<K> {
        let count = (self.keys() * 4).clamp(1 << 10, 1 << 21);
        self.draw(count.next_power_of_two(), key)
    }

    /// So many requests. They ask for the same keys in the same order, whatever the type.
    pub fn draw<K>(self, count: usize, key: impl Fn(usize) -> K) -> Vec<K> {
        let mut rng = Rng::with_seed(1);
        match self {
            Self::Uniform(keys) => (0..count).map(|_| key(rng.usize(..keys))).collect(),
            Self::Zipf(keys) => {
                let add = |sum: &mut f64, rank: usize| {
                    *sum += 1.0 / rank as f64;
                    Some(*sum)
                };
                let cumulative: Vec<f64> = (1..=keys).scan(0.0, add).collect();
                // Popular keys are not neighbours in memory.
                let mut by_rank: Vec<usize> = (0..keys).collect();
                rng.shuffle(&mut by_rank);
                let mut pick = || {
                    let point = rng.f64() * cumulative[keys - 1];
                    by_rank[cumulative.partition_point(|&sum| sum < point)]
                };
                (0..count).map(|_| key(pick())).collect()
            }
        }
    }
}
