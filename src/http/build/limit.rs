//! The settings of one limit of a gate.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use crate::backend::Engine;
use crate::http::closures::Closures;
use crate::http::compile::error::{BuildError, header_name};
use crate::rules::description::{Cost, Description, Grant, Line, Target, TargetedGrant};
use crate::rules::key_part::KeyPart;
use crate::rules::meters::no_limit;
use crate::rules::routing::network::parse_exact;
use crate::rules::routing::scope::{EMPTY_LIST, List, Scope};
use crate::rules::routing::spelling::for_each_reading;
use crate::rules::routing::status;
use crate::{Error, Key, OwnedKey, Policy, RateLimiter, Registry};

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
    pub(crate) description: Description,
    pub(crate) limiters: Vec<Engine>,
    pub(crate) closures: Closures,
    pub(crate) lockout: Option<Duration>,
    pub(crate) error: Option<BuildError>,
}

/// Which limiters are asked.
impl Limit {
    /// A limit that asks one limiter.
    pub fn new(limiter: impl Into<Engine>) -> Self {
        Self::of(vec![limiter.into()])
    }

    /// A limit with no rate, which only caps each key's requests [in flight](Self::in_flight).
    pub fn in_flight_only(name: &str, most: u32) -> Self {
        let limiter = RateLimiter::builder(no_limit()).name(name).build();
        Self::new(limiter.expect("its caps are the defaults")).in_flight(most)
    }

    /// Asks one more limiter under the same key, such as a daily quota beside a rate.
    pub fn and(mut self, limiter: impl Into<Engine>) -> Self {
        self.limiters.push(limiter.into());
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
        limit.closures.limiters = Some(Arc::new(move |request| {
            choose(request).into_iter().map(Into::into).collect()
        }));
        limit
    }

    /// Gives its limiters and its tiers a [lockout](Policy::with_lockout) when the gate is built.
    pub fn lockout(mut self, lockout: Duration) -> Self {
        self.lockout = Some(lockout);
        self
    }

    /// Caps how many requests each key may have at once in this process. A request counts until
    /// its response's body has ended or its client has left.
    pub fn in_flight(mut self, most: u32) -> Self {
        self.description.base.in_flight = Some(most);
        self
    }

    /// Holds a request for up to this long if it can then pass. Requests of one key pass in order
    /// of arrival. One that would have to wait longer is refused at once.
    pub fn delay(mut self, longest: Duration) -> Self {
        self.description.delay = Some(longest);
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
        self.description.key = vec![KeyPart::Constant(OwnedKey::new(key))];
        self
    }

    /// Keys by what `key` returns. Return nothing that a client can choose freely, unless the
    /// gate also limits by address.
    pub fn by<K: Key>(mut self, key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        self.closures.add_key("", key);
        self.description.key = vec![KeyPart::Code(String::new())];
        self
    }

    /// Keys by one to four parts, as a file's `by` does: `address`, `host`, `header:NAME`, `cookie:NAME`,
    /// `query:NAME`, `path:NAME`, or `code:NAME` for a closure given to
    /// [`GateBuilder::key`](crate::http::GateBuilder::key).
    pub fn by_parts(mut self, parts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let parts = parts
            .into_iter()
            .map(|part| KeyPart::parse(part.as_ref()))
            .collect();
        self.description.is_authenticated = false;
        self.with(parts, |rule, parts| rule.key = parts)
    }

    /// Gives your word that a request reaches the gate only after its key has been verified. Call it
    /// after [`by_parts`](Self::by_parts).
    pub fn authenticated(mut self) -> Self {
        self.description.is_authenticated = true;
        self
    }

    /// Whether its keys are masked wherever they are printed or listed. Unless you say, they are if they
    /// come from a header, a cookie, a query or [`by`](Self::by).
    pub fn secret(mut self, is_secret: bool) -> Self {
        self.description.is_secret = Some(is_secret);
        self
    }
}

/// What a request costs.
impl Limit {
    /// Sets each request's cost. At a cost of 0 the limit does not apply.
    pub fn cost(mut self, cost: impl Fn(&Parts) -> u32 + Send + Sync + 'static) -> Self {
        self.closures.costs.insert(String::new(), Arc::new(cost));
        self.cost_by_closure("")
    }

    /// As [`cost`](Self::cost), by a closure given to [`GateBuilder::cost`](crate::http::GateBuilder::cost).
    pub fn cost_by_closure(mut self, name: &str) -> Self {
        self.description.cost = Some(Cost::Code(name.to_owned()));
        self
    }

    /// Sets the cost of the requests that have one of these paths and one of these methods. An empty
    /// list means all. The first call that has a request decides, and any other costs as usual.
    pub fn cost_of(self, paths: &[&str], methods: &[&str], cost: u32) -> Self {
        let mut scope = Scope::default();
        let mut lists = (paths.iter().map(|path| (List::Paths, path)))
            .chain(methods.iter().map(|method| (List::Methods, method)));
        let added = lists.try_for_each(|(list, text)| scope.add(list, text));
        self.with(added, |rule, ()| rule.costs.push((scope, cost, Line(None))))
    }

    /// Gives the charge back unless the response has one of these statuses. A gRPC status counts as
    /// the HTTP status that stands for it, such as 401 for `UNAUTHENTICATED`.
    pub fn count_statuses(self, statuses: impl IntoIterator<Item = u16>) -> Self {
        let statuses: Result<Vec<_>, _> = statuses
            .into_iter()
            .map(|code| status(code.into()))
            .collect();
        let statuses = statuses.and_then(|all| {
            if all.is_empty() {
                Err(EMPTY_LIST.into())
            } else {
                Ok(all)
            }
        });
        self.with(statuses, |rule, statuses| {
            rule.settling.statuses = Some(statuses)
        })
    }

    /// [Settles](crate::RateLimiter::settle) the charge at the number in this header or
    /// trailer of the response. Without one, the charge stays.
    pub fn cost_header(mut self, name: impl AsRef<str>) -> Self {
        match header_name(name.as_ref()) {
            Ok(name) => self.description.settling.header = Some(name),
            Err(error) => return self.with_error(error),
        }
        self.settle_in_handler()
    }

    /// Settles the charge at what `cost` finds in the response's head, if it finds anything.
    pub fn settle_by(
        mut self,
        cost: impl Fn(&http::response::Parts) -> Option<u32> + Send + Sync + 'static,
    ) -> Self {
        self.closures.true_cost = Some(Arc::new(cost));
        self.settle_in_handler()
    }

    /// Lets the handler settle the charge with [`Client::settle`](crate::http::Client::settle).
    pub fn settle_in_handler(mut self) -> Self {
        self.description.settling.in_handler = true;
        self
    }
}

/// Who gets another plan. What an operator has set comes first, then a client's network, then its key,
/// and then the tier that a header or a closure names.
impl Limit {
    /// Defines a tier. A request is charged to the windows that its plan names. Plans that name the
    /// same strategy and window share its count, and any other window has a count of its own.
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
        let tier = self.description.tiers.entry(name.to_owned()).or_default();
        let was_given =
            !std::mem::replace(&mut tier.policies, policies.into_iter().collect()).is_empty();
        match was_given {
            true => self.with_error(BuildError::InvalidRule(format!(
                "tier {name:?} must be given once"
            ))),
            false => self,
        }
    }

    /// Gives a tier its own limit on requests [in flight](Self::in_flight).
    pub fn tier_in_flight(mut self, name: &str, most: u32) -> Self {
        self.description
            .tiers
            .entry(name.to_owned())
            .or_default()
            .in_flight = Some(most);
        self
    }

    /// Takes each request's tier from a header, with your word that the client cannot set it.
    pub fn tier_by_authenticated_header(mut self, name: impl AsRef<str>) -> Self {
        match header_name(name.as_ref()) {
            Ok(name) => self.description.tier_header = Some(name),
            Err(error) => return self.with_error(error),
        }
        self
    }

    /// Names each request's tier. `None`, or a name that no tier has, means the limiters' own policies.
    pub fn tier_by(
        mut self,
        tier: impl Fn(&Parts) -> Option<&str> + Send + Sync + 'static,
    ) -> Self {
        self.closures.tier = Some(Arc::new(tier));
        self
    }

    /// Puts one key in a tier.
    pub fn key_tier(self, key: impl Key, tier: &str) -> Self {
        self.with_override(
            Ok(Target::Key(OwnedKey::new(key))),
            Grant::Tier(tier.to_owned()),
        )
    }

    /// Lets one key's requests through uncounted.
    pub fn exempt_key(self, key: impl Key) -> Self {
        self.with_override(Ok(Target::Key(OwnedKey::new(key))), Grant::Exempt)
    }

    /// Puts the clients in a network such as `"198.51.100.0/24"` in a tier, whatever their keys.
    /// Where networks nest, the longest prefix wins.
    pub fn network_tier(self, network: &str, tier: &str) -> Self {
        self.with_override(
            parse_exact(network).map(Target::Network),
            Grant::Tier(tier.to_owned()),
        )
    }

    /// Lets the clients in a network through uncounted, whatever their keys.
    pub fn exempt_network(self, network: &str) -> Self {
        self.with_override(parse_exact(network).map(Target::Network), Grant::Exempt)
    }
}

impl Limit {
    fn of(limiters: Vec<Engine>) -> Self {
        Self {
            description: Description::default(),
            limiters,
            closures: Closures::default(),
            lockout: None,
            error: None,
        }
    }

    /// Sets a value that has been read, or notes why it could not be.
    fn with<T>(mut self, value: Result<T, String>, set: impl FnOnce(&mut Description, T)) -> Self {
        match value {
            Ok(value) => set(&mut self.description, value),
            Err(cause) => return self.with_error(BuildError::InvalidRule(cause)),
        }
        self
    }

    fn with_override(self, target: Result<Target, String>, grant: Grant) -> Self {
        self.with(target, |rule, target| {
            rule.overrides.push(TargetedGrant {
                target,
                grant,
                line: Line(None),
            })
        })
    }

    fn with_list(mut self, list: List, items: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let scope = &mut self.description.scope;
        let added = (items.into_iter()).try_for_each(|item| scope.add(list, item.as_ref()));
        let is_empty = !scope.has(list) && !matches!(list, List::ExceptPaths);
        self.with(
            added.and(if is_empty {
                Err(EMPTY_LIST.into())
            } else {
                Ok(())
            }),
            |_, ()| (),
        )
    }

    fn with_header(mut self, name: &str, is_authenticated: bool) -> Self {
        match header_name(name) {
            Ok(name) => self.description.key = vec![KeyPart::header(name)],
            Err(error) => return self.with_error(error),
        }
        self.description.is_authenticated = is_authenticated;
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
        f.debug_tuple("Limit").field(&self.limiters).finish()
    }
}
