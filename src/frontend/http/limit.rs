//! The settings of one limit of a gate.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::engine::Engine;
use super::error::{BuildError, header_name};
use super::key::{KeyHeader, KeySource};
use super::rule::{Cost, OWN, Rule};
use super::settlement::Settlement;
use super::tiers::TierSettings;
use crate::frontend::routing::scope::{EMPTY_LIST, List};
use crate::frontend::routing::spelling::for_each_reading;
use crate::frontend::routing::status;
use crate::{Error, InFlight, Key, OwnedKey, Policy, Registry};

/// One or more limiters, with the requests that they apply to and the way to find a request's key
/// and cost. Mistakes are reported when the gate is built.
///
/// Unless you say otherwise, it applies to every request, by the client's address, at a cost of 1.
/// A request that lacks its key is counted under its client's address, which no text or number can
/// name.
///
/// ```
/// use ringlimit::{RateLimiter, http::Limit};
///
/// #[derive(Clone)]
/// struct UserId(u64);
///
/// let per_user = Limit::new(RateLimiter::new(100, 60)?)
///     .paths(["/v1/{*rest}"])
///     .by(|request| request.extensions.get::<UserId>().map(|user| user.0))
///     .cost(|request| if request.method.is_safe() { 1 } else { 5 });
/// # Ok::<(), ringlimit::Error>(())
/// ```
#[must_use]
pub struct Limit {
    pub(super) rule: Rule,
    pub(super) tiers: TierSettings,
    settlement: Option<Settlement>,
    error: Option<BuildError>,
}

/// Which limiters are asked.
impl Limit {
    /// A limit that asks one limiter.
    pub fn new(limiter: impl Into<Engine>) -> Self {
        Self::of(vec![limiter.into()])
    }

    /// Asks one more limiter under the same key, such as a daily quota beside a rate.
    pub fn and(mut self, limiter: impl Into<Engine>) -> Self {
        self.rule.tiers[OWN].push(limiter.into());
        self
    }

    /// A limit that asks the resource which `choose` names for each request. An id that the
    /// registry does not have means the resource `default`, so no request passes unlimited.
    /// It is an error if the registry has no such resource now.
    ///
    /// If the id is the request's path, a resource such as `/login` takes all spellings of it.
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
        // This handle keeps the default resource working even if it is removed from the registry.
        let default = registry.resource(default)?;
        Ok(Self::per_request(move |request| {
            let id = choose(request);
            let mut chosen = registry.resource_if_any(id);
            if chosen.is_none() && id == request.uri.path() {
                for_each_reading(id.as_bytes(), |path| {
                    chosen = chosen
                        .take()
                        .or_else(|| registry.resource_if_any(str::from_utf8(path).ok()?));
                });
            }
            [chosen.unwrap_or_else(|| default.clone())]
        }))
    }

    /// A limit that asks whichever limiters `choose` returns for each request: an `Option`, an
    /// array or a `Vec`, of either engine. If it returns none, the limit does not apply.
    pub fn per_request<L>(choose: impl Fn(&Parts) -> L + Send + Sync + 'static) -> Self
    where
        L: IntoIterator<Item: Into<Engine>>,
    {
        let mut limit = Self::of(Vec::new());
        limit.rule.choose_limiters = Some(Box::new(move |request| {
            choose(request).into_iter().map(Into::into).collect()
        }));
        limit
    }

    /// Gives its limiters and its tiers a [lockout](Policy::with_lockout) when the gate is built.
    pub fn lockout(mut self, lockout: Duration) -> Self {
        self.tiers.lockout = Some(lockout);
        self
    }

    /// Lets each key have at most so many requests at once in this process. A request counts until
    /// its response's body has ended or its client has left.
    pub fn in_flight(mut self, most: u32) -> Self {
        self.rule.in_flight = Some((InFlight::new(most), String::new()));
        self
    }

    /// Holds a request for up to this long if it can then pass. Requests of one key pass in order
    /// of arrival. One that would have to wait longer is refused at once.
    pub fn delay(mut self, longest: Duration) -> Self {
        self.rule.delay = longest;
        self
    }
}

/// Which requests it applies to.
impl Limit {
    /// Applies only to these paths, in axum's syntax: `/users/{id}` or `/v1/{*rest}`. They match
    /// every spelling that a server may take for them, such as `/Login/` or `//%6cogin`.
    pub fn paths(self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.with_list(List::Paths, paths)
    }

    /// Leaves these paths out. They match only as they are written.
    pub fn except_paths(self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.with_list(List::ExceptPaths, paths)
    }

    /// Applies only to these methods. `GET` includes `HEAD`.
    pub fn methods(self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.with_list(List::Methods, methods)
    }

    /// Applies only to these hosts, on any port: `api.example.com`, or `*.example.com`.
    pub fn hosts(self, hosts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.with_list(List::Hosts, hosts)
    }
}

/// Whose request it is.
impl Limit {
    /// Keys by a header that nothing has verified yet. A client can invent values for it, so the
    /// gate must also limit the same requests by client address.
    ///
    /// A header that is absent or empty is no key. One that is repeated with different values gets
    /// a 400.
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
        self.rule.key = KeySource::Constant(OwnedKey::new(key));
        self
    }

    /// Keys by what `key` returns. Return nothing that a client can choose freely, unless the
    /// gate also limits by address.
    pub fn by<K: Key>(mut self, key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        self.rule.key =
            KeySource::Computed(Box::new(move |request| key(request).map(OwnedKey::new)));
        self
    }
}

/// What a request costs.
impl Limit {
    /// Sets each request's cost. At a cost of 0 the limit does not apply.
    pub fn cost(mut self, cost: impl Fn(&Parts) -> u32 + Send + Sync + 'static) -> Self {
        self.rule.cost = Cost::Computed(Box::new(cost));
        self
    }

    /// Gives the charge back unless the response has one of these statuses.
    pub fn count_statuses(mut self, statuses: impl IntoIterator<Item = u16>) -> Self {
        let statuses = statuses.into_iter().map(|code| status(code.into()));
        match statuses.collect::<Result<Vec<_>, _>>() {
            Ok(statuses) if statuses.is_empty() => {
                return self.with_error(BuildError::InvalidRule(EMPTY_LIST.into()));
            }
            Ok(statuses) => self.settlement.get_or_insert_default().statuses = Some(statuses),
            Err(cause) => return self.with_error(BuildError::InvalidRule(cause)),
        }
        self
    }

    /// [Settles](crate::RateLimiter::settle) the charge at the whole number in this header or
    /// trailer of the response. Without one, the charge stays.
    pub fn cost_header(mut self, name: impl AsRef<str>) -> Self {
        match header_name(name.as_ref()) {
            Ok(name) => self.settlement.get_or_insert_default().header = Some(name),
            Err(error) => return self.with_error(error),
        }
        self.settle_in_handler()
    }

    /// Settles the charge at what `cost` finds in the response's head, if it finds anything.
    pub fn settle_by(
        mut self,
        cost: impl Fn(&http::response::Parts) -> Option<u32> + Send + Sync + 'static,
    ) -> Self {
        self.settlement.get_or_insert_default().closure = Some(Box::new(cost));
        self.settle_in_handler()
    }

    /// Lets the handler settle the charge with [`Client::settle`](super::Client::settle).
    pub fn settle_in_handler(mut self) -> Self {
        self.settlement.get_or_insert_default().takes_cost = true;
        self
    }
}

/// Who gets other limits. A client's network comes first, then its key, then an override on a
/// limiter, and then the tier that a closure names.
impl Limit {
    /// Defines a tier, such as a plan. A key keeps its usage from one tier to another.
    ///
    /// Each policy takes the place of the limiter with the same window, and the one with the
    /// longest window may take that of the longest. A limiter that gets none is not asked.
    ///
    /// ```
    /// use ringlimit::{Policy, RateLimiter, http::Limit};
    ///
    /// #[derive(Clone)]
    /// struct Plan(String);
    ///
    /// let api = Limit::new(RateLimiter::new(1_000, 86_400)?)
    ///     .by_authenticated_header("x-api-key")
    ///     .tier("pro", [Policy::parse("sliding-window-log", "100000/day")?])
    ///     .tier_by(|request| Some(&request.extensions.get::<Plan>()?.0));
    /// # Ok::<(), ringlimit::Error>(())
    /// ```
    pub fn tier(mut self, name: &str, policies: impl IntoIterator<Item = Policy>) -> Self {
        self.tiers
            .named
            .push((name.to_owned(), policies.into_iter().collect()));
        self
    }

    /// Names each request's tier. `None`, or a name that no tier has, means the limiters' own policies.
    pub fn tier_by(
        mut self,
        tier: impl Fn(&Parts) -> Option<&str> + Send + Sync + 'static,
    ) -> Self {
        self.rule.choose_tier = Some(Arc::new(tier));
        self
    }

    /// Puts one key in a tier.
    pub fn key_tier(mut self, key: impl Key, tier: &str) -> Self {
        self.tiers
            .keys
            .push((OwnedKey::new(key), Some(tier.to_owned())));
        self
    }

    /// Lets one key's requests through uncounted.
    pub fn exempt_key(mut self, key: impl Key) -> Self {
        self.tiers.keys.push((OwnedKey::new(key), None));
        self
    }

    /// Puts the clients in a network such as `"198.51.100.0/24"` in a tier, whatever their keys.
    /// Where networks nest, the longest prefix wins.
    pub fn network_tier(mut self, network: &str, tier: &str) -> Self {
        self.tiers
            .networks
            .push((network.to_owned(), Some(tier.to_owned())));
        self
    }

    /// Lets the clients in a network through uncounted, whatever their keys.
    pub fn exempt_network(mut self, network: &str) -> Self {
        self.tiers.networks.push((network.to_owned(), None));
        self
    }
}

impl Limit {
    pub(super) fn of(engines: Vec<Engine>) -> Self {
        Self {
            rule: Rule {
                tiers: vec![engines],
                ..Rule::default()
            },
            tiers: TierSettings::default(),
            settlement: None,
            error: None,
        }
    }

    /// The rule with no tiers added yet, or the first mistake.
    pub(super) fn into_rule(self) -> Result<(Rule, TierSettings), BuildError> {
        let Self {
            mut rule,
            tiers,
            settlement,
            error,
        } = self;
        error.map_or(Ok(()), Err)?;
        rule.scope
            .check_exceptions()
            .map_err(BuildError::InvalidRule)?;
        rule.settlement = settlement.map(Arc::new);
        if let Some((_, name)) = &mut rule.in_flight {
            *name = rule.tiers[OWN].first().map_or("in-flight".into(), |first| {
                format!("{}/in-flight", first.name())
            });
        }
        Ok((rule, tiers))
    }

    fn with_list(mut self, list: List, items: impl IntoIterator<Item: AsRef<str>>) -> Self {
        match (items.into_iter()).try_for_each(|item| self.rule.scope.add(list, item.as_ref())) {
            Ok(()) if self.rule.scope.has(list) || matches!(list, List::ExceptPaths) => self,
            Ok(()) => self.with_error(BuildError::InvalidRule(EMPTY_LIST.into())),
            Err(cause) => self.with_error(BuildError::InvalidRule(cause)),
        }
    }

    fn with_header(mut self, name: &str, is_authenticated: bool) -> Self {
        match header_name(name) {
            Ok(name) => {
                self.rule.key = KeySource::Header(KeyHeader {
                    name,
                    is_authenticated,
                })
            }
            Err(error) => return self.with_error(error),
        }
        self
    }

    fn with_error(mut self, error: BuildError) -> Self {
        self.error.get_or_insert(error);
        self
    }
}

impl<E: Into<Engine>> From<E> for Limit {
    fn from(limiter: E) -> Self {
        Self::new(limiter)
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limit").field(&self.rule.tiers[OWN]).finish()
    }
}
