//! A response as a client reads it.

use std::fmt::Debug;

use axum::body::HttpBody;
use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub async fn read(response: Response<impl HttpBody<Error: Debug>>) -> Self {
        let (head, body) = response.into_parts();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.collect().await.unwrap().to_bytes(),
        }
    }

    /// All lines of a header, as one list.
    pub fn header(&self, name: &str) -> Option<String> {
        let lines = self.headers.get_all(name).iter();
        let lines: Vec<_> = lines.map(|line| line.to_str().unwrap()).collect();
        (!lines.is_empty()).then(|| lines.join(", "))
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.header(name).map(|value| value.parse().unwrap())
    }

    pub fn json(&self) -> serde_json::Value {
        let is_refusal = [429, 503].contains(&self.status);
        let kind = self.header("content-type").unwrap();
        assert!(
            kind == "application/problem+json" || (kind == "application/json" && !is_refusal),
            "{kind}"
        );
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Each policy's name, `q` and `w`.
    pub fn policies(&self) -> Vec<Item> {
        self.items("ratelimit-policy", "q", "w")
    }

    /// Each state's name, `r` and `t`.
    pub fn states(&self) -> Vec<Item> {
        self.items("ratelimit", "r", "t")
    }

    fn items(&self, header: &str, required: &str, optional: &str) -> Vec<Item> {
        let text = self.header(header).unwrap_or_default();
        let list: sfv::List = sfv::Parser::new(&text).parse().unwrap();
        let read = |entry| {
            let sfv::ListEntry::Item(item) = entry else {
                panic!("an inner list in {text}");
            };
            let integer = |key: &str| Some(i64::from(item.params.get(key)?.as_integer().unwrap()));
            let name = item.bare_item.as_string().unwrap().as_str().to_owned();
            (name, integer(required).unwrap(), integer(optional))
        };
        list.into_iter().map(read).collect()
    }
}

pub type Item = (String, i64, Option<i64>);

pub fn item(name: &str, units: i64, seconds: impl Into<Option<i64>>) -> Item {
    (name.to_owned(), units, seconds.into())
}
