//! All the rules of a gate at one moment. A reload makes a new set.

use std::sync::Arc;

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::{HeaderValue, Method};

use super::address::Addresses;
use super::head::RequestHead;
use super::key::RequestKey;
use super::rule::{Fault, Match, Matches, Rule};
use crate::Key;
use crate::frontend::routing::Headers;
use crate::frontend::routing::index::{Found, Index};
use crate::frontend::routing::ip::Ip;

/// What code or the table `[gate]` of a file can set.
#[derive(Clone, Default)]
pub(super) struct Options {
    pub(super) addresses: Addresses,
    pub(super) headers: Headers,
    pub(super) allowed_origins: Vec<HeaderValue>,
}

pub(super) struct RuleSet {
    pub(super) rules: Vec<Arc<Rule>>,
    index: Index,
    pub(super) options: Options,
}

impl RuleSet {
    pub(super) fn new(rules: Vec<Arc<Rule>>, options: Options) -> Self {
        Self {
            index: Index::new(rules.iter().map(|rule| &rule.scope)),
            rules,
            options,
        }
    }

    /// Gives `then` all that a request is to be charged. Mostly one rule applies, which needs no
    /// list: that spares a request 20 ns.
    #[inline(always)]
    pub(super) fn with_matches<'a, T>(
        &'a self,
        request: &'a impl RequestHead,
        client: Option<Ip>,
        then: impl FnOnce(&[Match<'a>]) -> T,
    ) -> Result<T, Fault<'a>> {
        let mut buffer = Found::new();
        let (one, many);
        let matches = match self
            .index
            .find(|| request.uri(), request.headers(), &mut buffer)
        {
            &[position]
                if let rule = &*self.rules[position]
                    && rule.choose_limiters.is_none()
                    && request.method() != Method::OPTIONS
                    && rule.scope.has_method(request.method().as_str().as_bytes()) =>
            {
                one = rule.apply(request, client, &self.options.addresses, None)?;
                one.as_slice()
            }
            positions => {
                many = self.list(positions, request, client)?;
                &many
            }
        };
        Ok(then(matches))
    }

    /// All that a request is to be charged by the rules at the positions that `is_wanted` picks.
    pub(super) fn matches_among<'a>(
        &'a self,
        request: &'a impl RequestHead,
        client: Option<Ip>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<Matches<'a>, Fault<'a>> {
        let mut buffer = Found::new();
        let found = self
            .index
            .find(|| request.uri(), request.headers(), &mut buffer);
        self.list(
            &Found::from_iter(
                found
                    .iter()
                    .copied()
                    .filter(|&position| is_wanted(position)),
            ),
            request,
            client,
        )
    }

    #[inline(never)]
    fn list<'a>(
        &'a self,
        positions: &[usize],
        request: &'a impl RequestHead,
        client: Option<Ip>,
    ) -> Result<Matches<'a>, Fault<'a>> {
        let (mut matches, announced) = (Matches::new(), announced_method(request));
        for rule in positions.iter().map(|&position| &*self.rules[position]) {
            let has_method = |method: &[u8]| rule.scope.has_method(method);
            if !has_method(request.method().as_str().as_bytes())
                && !announced.is_some_and(has_method)
            {
                continue;
            }
            let mut add = |chosen| {
                matches.extend(rule.apply(request, client, &self.options.addresses, chosen)?);
                Ok(())
            };
            match rule.choose_limiters.as_ref().zip(request.parts()) {
                Some((choose, parts)) => choose(parts).into_iter().map(Some).try_for_each(add)?,
                None => add(None)?,
            }
        }
        if announced.is_some() {
            count_apart(&mut matches);
        }
        Ok(matches)
    }
}

/// The method that a CORS preflight asks about, if the request is one.
#[inline(always)]
fn announced_method(request: &impl RequestHead) -> Option<&[u8]> {
    if request.method() != Method::OPTIONS || !request.headers().contains_key(ORIGIN) {
        return None;
    }
    Some(
        request
            .headers()
            .get(ACCESS_CONTROL_REQUEST_METHOD)?
            .as_bytes(),
    )
}

/// Moves a preflight's charges to keys of their own, under the policies that its real request has.
#[cold]
fn count_apart(matches: &mut Matches<'_>) {
    for real in std::mem::take(matches) {
        let preflight = |chosen| Match {
            chosen,
            key: RequestKey::for_preflights(real.key.as_key()),
            cost: 1,
            is_preflight: true,
            ..real
        };
        if real.chosen.is_none()
            && !real
                .engines()
                .iter()
                .any(|own| own.has_override(real.key.as_key()))
        {
            matches.push(preflight(None));
            continue;
        }
        for engine in real.engines() {
            let chosen = match engine.override_of(real.key.as_key()) {
                Some(policy) => policy.and_then(|policy| engine.pinned(policy).ok()),
                None => Some(engine.clone()),
            };
            matches.extend(chosen.map(|engine| preflight(Some(engine))));
        }
    }
}
