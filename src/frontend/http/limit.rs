//! One limit of a gate: which limiter, which key and what cost.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;
use smallvec::SmallVec;

use super::engine::Engine;
use super::error::{BuildError, header_name};
use super::part::RequestKey;
use crate::registry::Directory;
use crate::{Error, Key, KeyRef, RateLimiter, Registry};

type FromRequest<T> = Box<dyn Fn(&Parts) -> T + Send + Sync>;
type ResourceId = Box<dyn Fn(&Parts) -> &str + Send + Sync>;

/// A limiter, with the way to find a request's key and cost.
///
/// The key is the client's address and the cost is 1 unless you say otherwise. A request that
/// lacks its key is counted under its client's address, which no text or number can name.
///
/// ```
/// use ringlimit::{RateLimiter, http::Limit};
///
/// #[derive(Clone)]
/// struct UserId(u64);
///
/// let per_user = Limit::new(RateLimiter::new(100, 60)?)
///     .by(|request| request.extensions.get::<UserId>().map(|user| user.0))
///     .cost(|request| if request.method.is_safe() { 1 } else { 5 });
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[must_use]
pub struct Limit {
    source: Source,
    key: KeySource,
    cost: Option<FromRequest<u32>>,
    /// Reported when the gate is built.
    pub(super) error: Option<BuildError>,
}

enum Source {
    One(Engine),
    Resources(Resources),
    Chosen(FromRequest<SmallVec<[Engine; 2]>>),
}

struct Resources {
    registry: Arc<Registry>,
    choose: ResourceId,
    /// Stays in force if the default resource is removed.
    default: RateLimiter,
}

impl Resources {
    #[inline]
    fn find<'a>(&'a self, directory: &'a Directory, id: &str) -> &'a RateLimiter {
        (directory.find(id))
            .or_else(|| directory.find(self.default.name()))
            .unwrap_or(&self.default)
    }
}

enum KeySource {
    Address,
    Header {
        name: HeaderName,
        is_authenticated: bool,
    },
    Constant(RequestKey<'static>),
    Computed(FromRequest<Option<RequestKey<'static>>>),
}

impl Limit {
    /// A limit that asks one limiter.
    pub fn new(limiter: impl Into<Engine>) -> Self {
        Self::of(Source::One(limiter.into()))
    }

    /// A limit that asks the resource which `choose` names for each request. An id that the
    /// registry does not have means the resource `default`, so no request passes unlimited.
    /// It is an error if the registry has no such resource now.
    ///
    /// ```
    /// use ringlimit::{Registry, http::Limit};
    /// use std::sync::Arc;
    ///
    /// let registry = Arc::new(Registry::new());
    /// registry.add_resource("/login", "sliding-window-log", "5/1m")?;
    /// registry.add_resource("other", "token-bucket", "100/1s")?;
    /// let by_path = Limit::per_resource(registry, "other", |request| request.uri.path())?;
    /// # Ok::<(), ringlimit::Error>(())
    /// ```
    pub fn per_resource(
        registry: Arc<Registry>,
        default: &str,
        choose: impl Fn(&Parts) -> &str + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Ok(Self::of(Source::Resources(Resources {
            default: registry.resource(default)?,
            registry,
            choose: Box::new(choose),
        })))
    }

    /// A limit that asks whichever limiters `choose` returns for each request: an `Option`, an
    /// array or a `Vec`, of either engine. If it returns none, the limit does not apply.
    pub fn per_request<L>(choose: impl Fn(&Parts) -> L + Send + Sync + 'static) -> Self
    where
        L: IntoIterator<Item: Into<Engine>>,
    {
        Self::of(Source::Chosen(Box::new(move |request| {
            choose(request).into_iter().map(Into::into).collect()
        })))
    }

    /// Keys by a header that nothing has verified yet. A client can invent values for it, so the
    /// gate must also have a limit by client address.
    ///
    /// A header that is absent, empty or repeated is no key.
    pub fn by_header(self, name: impl AsRef<str>) -> Self {
        self.with_header(name.as_ref(), false)
    }

    /// As [`by_header`](Self::by_header), with your word that a request reaches the gate only
    /// after the header has been verified.
    pub fn by_authenticated_header(self, name: impl AsRef<str>) -> Self {
        self.with_header(name.as_ref(), true)
    }

    /// Counts all requests under one key.
    pub fn by_constant(mut self, key: impl Key) -> Self {
        self.key = KeySource::Constant(RequestKey::owned(key.as_key()));
        self
    }

    /// Keys by what `key` returns. Return nothing that a client can choose freely, unless the
    /// gate also limits by address.
    pub fn by<K: Key>(mut self, key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        self.key = KeySource::Computed(Box::new(move |request| {
            key(request).map(|key| RequestKey::owned(key.as_key()))
        }));
        self
    }

    /// Sets each request's cost. At a cost of 0 the limit does not apply.
    pub fn cost(mut self, cost: impl Fn(&Parts) -> u32 + Send + Sync + 'static) -> Self {
        self.cost = Some(Box::new(cost));
        self
    }

    fn of(source: Source) -> Self {
        Self {
            source,
            key: KeySource::Address,
            cost: None,
            error: None,
        }
    }

    fn with_header(mut self, name: &str, is_authenticated: bool) -> Self {
        match header_name(name) {
            Ok(name) => {
                self.key = KeySource::Header {
                    name,
                    is_authenticated,
                }
            }
            Err(error) => self.error = Some(error),
        }
        self
    }

    /// The limiter, if it is on Redis and the same for every request.
    #[cfg(feature = "redis")]
    pub(super) fn on_redis(&self) -> Option<&crate::redis::RedisLimiter> {
        match &self.source {
            Source::One(Engine(super::engine::Backend::Redis(limiter))) => Some(limiter),
            _ => None,
        }
    }

    pub(super) fn is_by_address(&self) -> bool {
        matches!(self.key, KeySource::Address)
    }

    pub(super) fn unverified_header(&self) -> Option<&HeaderName> {
        match &self.key {
            KeySource::Header {
                name,
                is_authenticated: false,
            } => Some(name),
            _ => None,
        }
    }

    /// Whether the limit is known to deny nothing.
    pub(super) fn is_shadow(&self) -> bool {
        matches!(&self.source, Source::One(engine) if engine.policy().is_shadow())
    }

    #[inline(always)]
    pub(super) fn cost_of(&self, request: &Parts) -> u32 {
        self.cost.as_ref().map_or(1, |cost| cost(request))
    }

    /// The request's key, or `None` if it goes by its client's address.
    #[inline(always)]
    pub(super) fn key_of<'a>(&'a self, request: &'a Parts) -> Option<RequestKey<'a>> {
        match &self.key {
            KeySource::Address => None,
            KeySource::Header { name, .. } => sole_value(request, name),
            KeySource::Constant(key) => Some(RequestKey::Borrowed(key.as_key())),
            KeySource::Computed(key) => key(request),
        }
    }

    /// The limiter, if it is in this process and a request is only a client address to it.
    #[cfg(feature = "tower")]
    pub(super) fn plain_limiter(&self) -> Option<&RateLimiter> {
        match (&self.source, &self.key, &self.cost) {
            (Source::One(engine), KeySource::Address, None) => engine.local(),
            _ => None,
        }
    }

    /// Lends the request's limiter with no shared write, if it is sure to be one in this process.
    pub(super) fn with_limiter<T>(
        &self,
        request: &Parts,
        lend: impl FnOnce(&RateLimiter) -> T,
    ) -> Option<T> {
        match &self.source {
            Source::One(engine) => engine.local().map(lend),
            Source::Resources(resources) => {
                let (registry, id) = (&resources.registry, (resources.choose)(request));
                Some(registry.with_directory(|directory| lend(resources.find(directory, id))))
            }
            Source::Chosen(_) => None,
        }
    }

    /// All limiters that the request must ask.
    pub(super) fn engines(&self, request: &Parts) -> SmallVec<[Cow<'_, Engine>; 2]> {
        match &self.source {
            Source::One(engine) => [Cow::Borrowed(engine)].into_iter().collect(),
            Source::Resources(_) => self
                .with_limiter(request, |limiter| Cow::Owned(limiter.clone().into()))
                .into_iter()
                .collect(),
            Source::Chosen(choose) => choose(request).into_iter().map(Cow::Owned).collect(),
        }
    }
}

impl<E: Into<Engine>> From<E> for Limit {
    fn from(limiter: E) -> Self {
        Self::new(limiter)
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Limit");
        if let Source::One(engine) = &self.source {
            debug.field("name", &engine.name());
        }
        debug.finish_non_exhaustive()
    }
}

/// Servers disagree on which of several lines counts, so a client could show one value to the
/// authenticator and another to the gate.
fn sole_value<'a>(request: &'a Parts, name: &HeaderName) -> Option<RequestKey<'a>> {
    let mut lines = request.headers.get_all(name).iter();
    let value = lines.next()?.as_bytes().trim_ascii();
    (!value.is_empty() && lines.next().is_none())
        .then_some(RequestKey::Borrowed(KeyRef::Bytes(value)))
}
