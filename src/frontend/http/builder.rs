//! A gate's settings.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use http::request::Parts;

use super::error::{BuildError, header_name};
use super::gate::{Gate, Settings};
use super::limit::Limit;
use super::outcome::Outcome;
use super::quota::Headers;
use super::reply::Refusal;

/// Settings for a [`Gate`], from [`Gate::builder`]. Mistakes are reported by
/// [`build`](Self::build).
#[must_use]
pub struct GateBuilder {
    settings: Settings,
    error: Option<BuildError>,
}

impl Gate {
    /// A gate that limits each client address by one limiter, and trusts no proxy.
    pub fn new(limiter: impl Into<super::Engine>) -> Self {
        Self::with(Self::builder().limit(Limit::new(limiter)).settings)
    }

    /// Starts a gate with keys, proxies or replies of your choice.
    pub fn builder() -> GateBuilder {
        GateBuilder {
            settings: Settings::default(),
            error: None,
        }
    }
}

impl GateBuilder {
    /// Adds a [`Limit`], or a limiter to key by client address. A request is charged to all of a
    /// gate's limits or to none.
    pub fn limit(mut self, limit: impl Into<Limit>) -> Self {
        let mut limit = limit.into();
        let error = limit.error.take();
        self.settings.limits.push(limit);
        self.noting(error)
    }

    /// Believes the forwarding header on connections from an address or a range, such as
    /// `"10.0.0.0/8"`. Call it for each of your proxies.
    pub fn trust_proxy(mut self, range: impl AsRef<str>) -> Self {
        let error = self.settings.addresses.trust(range.as_ref()).err();
        self.noting(error)
    }

    /// The one header that your proxies write, `X-Forwarded-For` by default. `Forwarded` is read
    /// by RFC 7239, and any other header as a list of addresses.
    pub fn forwarding_header(mut self, name: impl AsRef<str>) -> Self {
        let set = header_name(name.as_ref()).map(|name| self.settings.addresses.set_header(name));
        self.noting(set.err())
    }

    /// How many leading bits of an IPv6 address name a client, 56 by default.
    pub fn ipv6_prefix(mut self, length: u8) -> Self {
        let error = self.settings.addresses.set_ipv6_prefix(length).err();
        self.noting(error)
    }

    /// Which headers describe the quota.
    pub fn headers(mut self, headers: Headers) -> Self {
        self.settings.headers = headers;
        self
    }

    /// Replaces the problem+json body of a 429 or 503. `body` gives the content type and the
    /// bytes. gRPC replies have no body.
    ///
    /// ```
    /// # use ringlimit::http::Gate;
    /// let builder = Gate::builder().body(|_request, refusal| {
    ///     let text = format!("{}\n", refusal.status());
    ///     (http::HeaderValue::from_static("text/plain"), text)
    /// });
    /// ```
    pub fn body<B: Into<Bytes>>(
        mut self,
        body: impl Fn(&Parts, &Refusal<'_>) -> (HeaderValue, B) + Send + Sync + 'static,
    ) -> Self {
        self.settings.body = Some(Box::new(move |request, refusal| {
            let (content_type, body) = body(request, refusal);
            (content_type, body.into())
        }));
        self
    }

    /// Calls `observe` for each limit that denies a request or, in shadow mode, would have.
    pub fn on_denial(
        mut self,
        observe: impl Fn(&Parts, &Outcome<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.settings.on_denial = Some(Box::new(observe));
        self
    }

    /// Decides in-process limits [at](crate::RateLimiter::at) the time that `now` gives, so that
    /// your tests need not sleep. Redis keeps to its own clock.
    pub fn clock(mut self, now: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        self.settings.clock = Some(Box::new(now));
        self
    }

    /// The gate, or the first mistake in its settings.
    pub fn build(self) -> Result<Gate, BuildError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let limits = &self.settings.limits;
        if limits.is_empty() {
            return Err(BuildError::NoLimits);
        }
        for limit in limits {
            #[cfg(feature = "redis")]
            if let Some(own) = limit.on_redis()
                && (limits.iter().filter_map(Limit::on_redis))
                    .any(|other| own.shares_keys_with(other))
            {
                return Err(BuildError::SharedName(own.name().to_owned()));
            }
            let guards =
                |other: &Limit| other.is_by_address() && (limit.is_shadow() || !other.is_shadow());
            if let Some(header) = limit.unverified_header()
                && !limits.iter().any(guards)
            {
                return Err(BuildError::UnguardedHeader(header.to_string()));
            }
        }
        Ok(Gate::with(self.settings))
    }

    fn noting(mut self, error: Option<BuildError>) -> Self {
        self.error = self.error.or(error);
        self
    }
}

impl fmt::Debug for GateBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GateBuilder").field(&self.settings).finish()
    }
}
