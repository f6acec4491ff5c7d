//! What can be a key.

pub(crate) mod compound;
#[cfg(any(feature = "http", feature = "redis"))]
pub(crate) mod label;
pub(crate) mod owned;

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::Rc;
use std::sync::Arc;

use self::compound::Compound;

/// A key, borrowed. Keys of different kinds never match: `7`, `"7"` and `0.0.0.7` are three keys.
#[derive(Clone, Copy, Debug)]
pub enum KeyRef<'a> {
    /// A string or bytes. A string equals its UTF-8 bytes.
    Bytes(&'a [u8]),
    /// An integer of any width, compared by value: `Signed(7)` equals `Unsigned(7)`.
    Unsigned(u128),
    /// An integer that may be negative.
    Signed(i128),
    /// An IP address. An IPv4 address equals its IPv4-mapped IPv6 form.
    Ip(IpAddr),
    /// A tuple, which equals only a tuple of equal parts, or a listed key that is held as a digest.
    /// [`OwnedKey`](crate::OwnedKey) prints it.
    Compound(Compound<'a>),
}

/// Anything that names a user: strings, bytes, integers, IP addresses, and tuples of two to four.
///
/// Looking a key up allocates nothing, unless it is a tuple of over 128 bytes.
///
/// To use a type of your own, return the key that it stands for. A limiter sees only that key and
/// not your type, so two values with the same key share a quota. For a key of several parts, keep
/// them in a tuple and return that tuple's key.
///
/// ```
/// use ringlimit::{Key, KeyRef};
///
/// struct UserId(u64);
///
/// impl Key for UserId {
///     fn as_key(&self) -> KeyRef<'_> {
///         self.0.as_key()
///     }
/// }
///
/// let limiter = ringlimit::RateLimiter::new(1, 60)?;
/// assert!(limiter.allow(UserId(7), 0));
/// assert!(!limiter.allow(7_u8, 0));
/// # Ok::<(), ringlimit::Error>(())
/// ```
pub trait Key {
    /// The key that this value stands for. It must be the same at each call.
    fn as_key(&self) -> KeyRef<'_>;
}

macro_rules! keys {
    ($([$($generics:tt)*] $($type:ty),+ => |$key:ident| $as_key:expr;)*) => {
        $(keys!(@each [$($generics)*] |$key| $as_key; $($type),+);)*
    };
    (@each $generics:tt |$key:ident| $as_key:expr; $($type:ty),+) => {
        $(keys!(@one $generics |$key| $as_key; $type);)+
    };
    (@one [$($generics:tt)*] |$key:ident| $as_key:expr; $type:ty) => {
        impl<$($generics)*> Key for $type {
            #[inline(always)]
            fn as_key(&self) -> KeyRef<'_> {
                let $key = self;
                $as_key
            }
        }
    };
}

keys! {
    [] KeyRef<'_> => |key| *key;
    [] str, String => |key| KeyRef::Bytes(key.as_bytes());
    [] [u8], Vec<u8> => |key| KeyRef::Bytes(key);
    [const N: usize] [u8; N] => |key| KeyRef::Bytes(key);
    [] u8, u16, u32, u64, usize => |key| KeyRef::Unsigned(*key as u128);
    [] i8, i16, i32, i64, isize => |key| KeyRef::Signed(*key as i128);
    [] u128 => |key| KeyRef::Unsigned(*key);
    [] i128 => |key| KeyRef::Signed(*key);
    [] IpAddr => |key| KeyRef::Ip(*key);
    [] Ipv4Addr, Ipv6Addr => |key| KeyRef::Ip((*key).into());
    [K: Key + ?Sized] &K, Box<K>, Rc<K>, Arc<K> => |key| (**key).as_key();
    [K: Key + ToOwned + ?Sized] Cow<'_, K> => |key| (**key).as_key();
}
