//! The headers that a gate with no closure reads, for a server whose headers have to be copied.

use std::sync::Arc;

use http::HeaderName;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, CONTENT_TYPE, COOKIE, FORWARDED, HOST, ORIGIN};

use super::address::{Addresses, X_FORWARDED_FOR, X_REAL_IP};
use super::key::is_spelling_of;
use super::method::OVERRIDES;
use super::rule::Rule;
use crate::rules::key_part::KeyPart;

pub(crate) struct NeededHeaders(Vec<Box<str>>);

impl NeededHeaders {
    pub(crate) fn of(rules: &[Arc<Rule>], addresses: &Addresses) -> Self {
        let mut names = vec![ACCESS_CONTROL_REQUEST_METHOD, CONTENT_TYPE, ORIGIN];
        names.extend([
            FORWARDED,
            X_FORWARDED_FOR,
            X_REAL_IP,
            addresses.header.clone(),
        ]);
        names.extend(OVERRIDES);
        for rule in rules {
            let sources = rule.tier_header.iter().chain([&rule.key]);
            let parts = sources.flat_map(|source| &source.0);
            names.extend(parts.filter_map(|source| header_of(&source.part)));
            names.extend((!rule.description.scope.hosts.is_empty()).then_some(HOST));
        }
        let mut names = Vec::from_iter(names.iter().map(|name| name.as_str().into()));
        names.sort();
        names.dedup();
        Self(names)
    }

    #[inline]
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|own| is_spelling_of(own, name))
    }
}

fn header_of(part: &KeyPart) -> Option<HeaderName> {
    match part {
        KeyPart::Header(name) => Some(name.clone()),
        KeyPart::Cookie(_) => Some(COOKIE),
        KeyPart::Host => Some(HOST),
        KeyPart::Address
        | KeyPart::Query(_)
        | KeyPart::Path(_)
        | KeyPart::Code(_)
        | KeyPart::Constant(_) => None,
    }
}
