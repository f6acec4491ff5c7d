//! All the rules of a gate at one moment. A reload makes a new set.

use std::sync::Arc;

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::request::Parts;
use http::{HeaderValue, Method};

use super::address::{Address, Addresses};
use super::key::RequestKey;
use super::rule::{Fault, Match, Matches, Rule};
use crate::Key;
use crate::frontend::routing::Headers;
use crate::frontend::routing::index::{Found, Index};

/// What code or the table `[gate]` of a file can set.
#[derive(Clone, Default)]
pub(super) struct Options {
    pub(super) addresses: Addresses,
    pub(super) headers: Headers,
    pub(super) allowed_origins: Vec<HeaderValue>,
}

pub(super) struct Rules {
    pub(super) rules: Vec<Arc<Rule>>,
    index: Index,
    pub(super) options: Options,
    pub(super) has_closure: bool,
}

impl Rules {
    pub(super) fn new(rules: Vec<Arc<Rule>>, options: Options) -> Self {
        Self {
            index: Index::new(rules.iter().map(|rule| &rule.scope)),
            has_closure: rules.iter().any(|rule| rule.has_closure()),
            rules,
            options,
        }
    }

    /// Finds all that a request is to be charged.
    #[inline(always)]
    pub(super) fn find<'a>(
        &'a self,
        request: &'a Parts,
        client: Option<&Address>,
        matches: &mut Matches<'a>,
    ) -> Result<(), Fault<'a>> {
        let (mut buffer, announced) = (Found::new(), announced_method(request));
        for &position in self.index.find(request, &mut buffer) {
            let rule = &*self.rules[position];
            let has_method = |method: &[u8]| rule.scope.has_method(method);
            if has_method(request.method.as_str().as_bytes()) || announced.is_some_and(has_method) {
                rule.apply(request, client, matches)?;
            }
        }
        if announced.is_some() {
            count_apart(matches);
        }
        Ok(())
    }
}

/// The method that a CORS preflight asks about, if the request is one.
#[inline(always)]
fn announced_method(request: &Parts) -> Option<&[u8]> {
    if request.method != Method::OPTIONS || !request.headers.contains_key(ORIGIN) {
        return None;
    }
    Some(
        request
            .headers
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
