//! What the client and the handler are told, and what a request holds until its response has ended.

pub(crate) mod client;
pub(crate) mod labels;
pub(crate) mod quota;
pub(crate) mod quota_headers;
pub(crate) mod reply;
mod text;
