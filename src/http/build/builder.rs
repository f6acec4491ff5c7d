//! A gate's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::limit::Limit;
use crate::Key;
use crate::http::closures::Closures;
use crate::http::compile::error::{BuildError, header_name};
use crate::http::gate::{Gate, GateState, RuleSource, Settings};
use crate::http::request::rule_set::{Options, RuleSet};
use crate::http::{Headers, Outcome, Refusal};
use crate::rules::check;
use crate::rules::routing::{network, origin};

/// Settings for a [`Gate`], from [`Gate::builder`]. Mistakes are reported by
/// [`build`](Self::build).
#[derive(Default)]
#[must_use]
pub struct GateBuilder {
    limits: Vec<Limit>,
    options: Options,
    settings: Settings,
    closures: Closures,
    #[cfg(feature = "config")]
    pub(crate) file: crate::http::compile::file::FileSettings,
    error: Option<BuildError>,
}

impl Gate {
    /// A gate that limits each client address by one limiter, and trusts no proxy.
    pub fn new(limiter: impl Into<crate::http::Engine>) -> Self {
        (Self::builder().limit(Limit::new(limiter)).build())
            .expect("one limiter by address is a valid gate")
    }

    /// Starts a gate with keys, proxies or replies of your choice.
    pub fn builder() -> GateBuilder {
        GateBuilder::default()
    }
}

impl GateBuilder {
    /// Adds a [`Limit`], or a limiter to key by client address. A request is charged to all of a
    /// gate's limits or to none.
    pub fn limit(mut self, limit: impl Into<Limit>) -> Self {
        self.limits.push(limit.into());
        self
    }

    /// Believes the forwarding header on connections from an address or a range, such as
    /// `"10.0.0.0/8"`. Call it for each of your proxies.
    pub fn trust_proxy(mut self, range: impl AsRef<str>) -> Self {
        let text = range.as_ref();
        match network::parse(text) {
            Some(range) if range.prefix_len() != 0 => self.options.addresses.trust([range]),
            Some(_) => return self.with_error(BuildError::TrustsEveryone(text.to_owned())),
            None => return self.with_error(BuildError::InvalidProxy(text.to_owned())),
        }
        self
    }

    /// The one header that your proxies write, `X-Forwarded-For` by default. `Forwarded` is read
    /// by RFC 7239, and any other header as a list of addresses.
    pub fn forwarding_header(mut self, name: impl AsRef<str>) -> Self {
        match header_name(name.as_ref()) {
            Ok(name) => self.options.addresses.header = name,
            Err(error) => return self.with_error(error),
        }
        self
    }

    /// How many leading bits of an IPv6 address name a client, 56 by default.
    pub fn ipv6_prefix(mut self, length: u8) -> Self {
        if !(1..=128).contains(&length) {
            return self.with_error(BuildError::InvalidIpv6Prefix(length));
        }
        self.options.addresses.ipv6_prefix = length;
        self
    }

    /// Which headers describe the quota.
    pub fn headers(mut self, headers: Headers) -> Self {
        self.options.headers = headers;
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
        self.settings.replies.body = Some(Box::new(move |request, refusal| {
            let (content_type, body) = body(request, refusal);
            (content_type, body.into())
        }));
        self
    }

    /// Lets pages from an origin such as `"https://app.example.com"` read the gate's own replies,
    /// also to requests with credentials. Until you name one, any page may read those to requests
    /// without.
    pub fn allow_origin(mut self, allowed: impl AsRef<str>) -> Self {
        match origin(allowed.as_ref()) {
            Ok(origin) => self.options.allowed_origins.push(origin),
            Err(cause) => return self.with_error(BuildError::InvalidRule(cause)),
        }
        self
    }

    /// Lets `edit` change the headers of each of the gate's own replies, last of all.
    pub fn reply_headers(
        mut self,
        edit: impl Fn(&Parts, &mut HeaderMap) + Send + Sync + 'static,
    ) -> Self {
        self.settings.replies.edit_headers = Some(Box::new(edit));
        self
    }

    /// Names a closure that finds a request's key, or a part of it, for `by = "code:NAME"`. The
    /// request's extensions have its [`Client`](crate::http::Client).
    pub fn key<K: Key>(
        mut self,
        name: &str,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.closures.add_key(name, key);
        self
    }

    /// Names a closure that gives a request's cost, for `cost = "code:NAME"`.
    pub fn cost(
        mut self,
        name: &str,
        cost: impl Fn(&Parts) -> u32 + Send + Sync + 'static,
    ) -> Self {
        self.closures.costs.insert(name.to_owned(), Arc::new(cost));
        self
    }

    /// As [`Limit::tier_by`], for each limit that has tiers and no such closure, those of a file too.
    pub fn tier_by(
        mut self,
        tier: impl Fn(&Parts) -> Option<&str> + Send + Sync + 'static,
    ) -> Self {
        self.closures.tier = Some(Arc::new(tier));
        self
    }

    /// Leaves the [`Client`](crate::http::Client) out of requests' extensions, which spares each an
    /// allocation.
    pub fn without_client(mut self) -> Self {
        self.settings.omits_client = true;
        self
    }

    /// Shows closures the `T` in the extensions of actix-web's requests and responses, such as the user
    /// whom earlier middleware has verified. Call it for each type that a closure reads.
    #[cfg(feature = "actix-web")]
    pub fn actix_extension<T: Clone + Send + Sync + 'static>(mut self) -> Self {
        self.settings.actix_extensions.push(|from, to| {
            if let Some(value) = from.get::<T>() {
                to.insert(value.clone());
            }
        });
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
        self.settings.clock = Some(Arc::new(now));
        self
    }

    /// The gate, or the first mistake in its settings.
    pub fn build(mut self) -> Result<Gate, BuildError> {
        self.error.take().map_or(Ok(()), Err)?;
        self.limits.iter_mut().try_for_each(Limit::check)?;
        let limiters = || self.limits.iter().flat_map(|limit| &limit.limiters);
        if let Some(own) =
            limiters().find(|own| limiters().any(|other| own.shares_keys_with(other)))
        {
            return Err(BuildError::SharedName(own.name().to_owned()));
        }
        let (closures, options) = (self.closures, self.options);
        let compile = |limit: Limit| limit.compile(&closures, &options.addresses).map(Arc::new);
        let rules: Vec<_> = (self
            .limits
            .into_iter()
            .map(compile)
            .collect::<Result<_, _>>())
        .map_err(BuildError::InvalidRule)?;

        #[cfg(feature = "config")]
        let file = self
            .file
            .open(&rules, &options, &closures)?
            .map(|file| RuleSource::File(file.into()));
        #[cfg(not(feature = "config"))]
        let file = None;
        let published = match file {
            Some(file) => file,
            None if rules.is_empty() => return Err(BuildError::NoLimits),
            None => {
                let described = Vec::from_iter(rules.iter().map(|rule| &*rule.description));
                check::together(
                    &described,
                    |name| closures.keys.contains_key(name),
                    |name| closures.costs.contains_key(name),
                )?;
                RuleSource::Fixed(Arc::new(RuleSet::new(rules.clone(), options)))
            }
        };
        rules
            .iter()
            .flat_map(|rule| &rule.meters)
            .for_each(|meters| meters.commit());
        Ok(Gate(Arc::new(GateState {
            rules: published,
            has_closure: rules.iter().any(|rule| rule.has_closure())
                || closures.has_any()
                || self.settings.on_denial.is_some()
                || self.settings.replies.has_closure(),
            settings: self.settings,
            counts: Default::default(),
        })))
    }

    fn with_error(mut self, error: BuildError) -> Self {
        self.error.get_or_insert(error);
        self
    }
}

impl fmt::Debug for GateBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GateBuilder").field(&self.limits).finish()
    }
}
