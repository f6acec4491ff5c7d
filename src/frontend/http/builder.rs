//! A gate's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::Headers;
use super::error::{BuildError, header_name};
use super::gate::{Gate, Settings, Shared};
use super::key::KeySource;
use super::limit::Limit;
use super::outcome::Outcome;
use super::published::Published;
use super::reply::Refusal;
use super::rule::{ChooseTier, OWN, Rule};
use super::rules::{Options, RuleSet};
use crate::frontend::routing::{network, origin};

/// Settings for a [`Gate`], from [`Gate::builder`]. Mistakes are reported by
/// [`build`](Self::build).
#[derive(Default)]
#[must_use]
pub struct GateBuilder {
    limits: Vec<Limit>,
    options: Options,
    settings: Settings,
    choose_tier: Option<ChooseTier>,
    #[cfg(feature = "config")]
    pub(super) file: super::file_settings::FileSettings,
    error: Option<BuildError>,
}

impl Gate {
    /// A gate that limits each client address by one limiter, and trusts no proxy.
    pub fn new(limiter: impl Into<super::Engine>) -> Self {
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

    /// As [`Limit::tier_by`], for each limit that has tiers and no such closure, those of a file too.
    pub fn tier_by(
        mut self,
        tier: impl Fn(&Parts) -> Option<&str> + Send + Sync + 'static,
    ) -> Self {
        self.choose_tier = Some(Arc::new(tier));
        self
    }

    /// Leaves the [`Client`](super::Client) out of requests' extensions, which spares each an
    /// allocation.
    pub fn without_client(mut self) -> Self {
        self.settings.omits_client = true;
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
    pub fn build(self) -> Result<Gate, BuildError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let (mut rules, mut lockouts) = (Vec::new(), Vec::new());
        for limit in self.limits {
            let (mut rule, tiers) = limit.into_rule()?;
            lockouts.extend(
                (tiers.add_to(&mut rule, &self.options.addresses))
                    .map_err(BuildError::InvalidRule)?,
            );
            if rule.choose_tier.is_none() && !rule.named_tiers.is_empty() {
                rule.choose_tier = self.choose_tier.clone();
            }
            rules.push(Arc::new(rule));
        }
        rules.iter().try_for_each(|rule| check(rule, &rules))?;
        let has_closure = rules.iter().any(|rule| rule.has_closure())
            || self.choose_tier.is_some()
            || self.settings.on_denial.is_some()
            || self.settings.replies.has_closure();
        #[cfg(feature = "config")]
        let (file, from_file) = self
            .file
            .open(&rules, &self.options, self.choose_tier)?
            .unzip();
        #[cfg(not(feature = "config"))]
        let from_file = None;
        let rules = match from_file {
            Some(published) => published,
            None if rules.is_empty() => return Err(BuildError::NoLimits),
            None => Published::Fixed(Arc::new(RuleSet::new(rules, self.options))),
        };
        for (limiter, policy) in lockouts {
            limiter.update(policy).map_err(BuildError::InvalidRule)?;
        }
        Ok(Gate(Arc::new(Shared {
            rules,
            settings: self.settings,
            has_closure,
            counts: Default::default(),
            #[cfg(feature = "config")]
            file,
        })))
    }

    fn with_error(mut self, error: BuildError) -> Self {
        self.error.get_or_insert(error);
        self
    }
}

/// Finds the mistakes in a rule that depend on the gate's other rules.
fn check(rule: &Rule, all: &[Arc<Rule>]) -> Result<(), BuildError> {
    for own in &rule.tiers[OWN] {
        if (all.iter().flat_map(|other| &other.tiers[OWN])).any(|other| own.shares_keys_with(other))
        {
            return Err(BuildError::SharedName(own.name().to_owned()));
        }
    }
    let guards = |other: &Arc<Rule>| {
        matches!(other.key, KeySource::Address)
            && (rule.is_shadow() || !other.is_shadow())
            && other.scope.covers(&rule.scope)
    };
    match &rule.key {
        KeySource::Header(header) if !header.is_authenticated && !all.iter().any(guards) => {
            Err(BuildError::UnguardedHeader(header.name.to_string()))
        }
        _ => Ok(()),
    }
}

impl fmt::Debug for GateBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GateBuilder").field(&self.limits).finish()
    }
}
