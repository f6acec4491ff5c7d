//! A bearer token from the environment.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::json::Rejection;

/// The token's digest, so that the time of a comparison does not reveal even the token's length.
pub struct Token([u8; 32]);

impl Token {
    pub fn optional(variable: &str) -> Option<Self> {
        let value = std::env::var_os(variable)?;
        // A secret that is mounted from a file often ends in a line feed, which no header can have.
        let value = value.as_encoded_bytes().trim_ascii();
        (!value.is_empty()).then(|| Self(Sha256::digest(value).into()))
    }

    pub fn required(variable: &str, needed_by: &str) -> Result<Self, String> {
        Self::optional(variable).ok_or_else(|| format!("{needed_by} needs a token: set {variable}"))
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        let is_right = (headers.get(AUTHORIZATION))
            .and_then(|line| line.as_bytes().split_at_checked("Bearer ".len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
            .is_some_and(|(_, given)| Sha256::digest(given.trim_ascii())[..].ct_eq(&self.0).into());
        is_right.then_some(()).ok_or_else(|| {
            Rejection::new(
                http::StatusCode::UNAUTHORIZED,
                "send the token in Authorization: Bearer",
            )
        })
    }
}
