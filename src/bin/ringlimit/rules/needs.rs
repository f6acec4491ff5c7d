//! Finds the fields that the rules need in a file, and says which rules it cannot decide.

use http::HeaderName;
use ringlimit::http::replay::{Need, Replay};

use crate::input::text::names::Topic;
use crate::input::{Chooser, ClientFields, Problem, Role};

/// Where a file has what the rules need.
#[derive(Default)]
pub struct Fields {
    pub client: Option<ClientFields>,
    pub method: Option<usize>,
    pub path: Option<usize>,
    /// A whole request line, for a log that has no method and path apart.
    pub request: Option<usize>,
    pub host: Option<usize>,
    pub status: Option<usize>,
    pub headers: Vec<(HeaderName, usize)>,
    pub cost_headers: Vec<(HeaderName, usize)>,
    /// For each resource.
    pub is_decided: Vec<bool>,
    /// Whether the paths are URLs, which name their hosts.
    has_urls: bool,
}

impl Fields {
    /// `flags` pair a name with a field. Adds a note for each rule that cannot be decided.
    pub fn find(
        replay: &Replay,
        chooser: &Chooser<'_>,
        client: Option<ClientFields>,
        flags: &[(String, String)],
        notes: &mut Vec<String>,
    ) -> Result<Self, Problem> {
        let flagged = |name: &str| {
            let flag = flags.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
            chooser.flagged(
                Role::Named(name.to_owned()),
                &flag.map(|(_, field)| field.clone()),
            )
        };
        let about = |name, topic| Ok::<_, Problem>(flagged(name)?.or_else(|| chooser.about(topic)));
        let mut fields = Self {
            client,
            method: about("method", Topic::Method)?,
            path: about("path", Topic::Path)?,
            ..Self::default()
        };
        if fields.method.is_none() || fields.path.is_none() {
            fields.request = about("request", Topic::Request)?;
        }
        fields.has_urls = fields
            .path
            .is_some_and(|path| chooser.fields[path].mostly(|path| path.starts_with(b"http")));

        for (position, resource) in replay.config().resources().iter().enumerate() {
            let (id, mut lacks) = (resource.id(), Vec::new());
            for need in replay.needs(position) {
                let header = |name: &HeaderName| {
                    Ok::<_, Problem>(
                        flagged(name.as_str())?.or_else(|| chooser.header(name.as_str())),
                    )
                };
                let (name, is_there) = match &need {
                    Need::Address => ("client address", client.is_some()),
                    Need::Path => ("path", fields.path.or(fields.request).is_some()),
                    Need::Method => ("method", fields.method.or(fields.request).is_some()),
                    Need::Host => {
                        fields.host = about("host", Topic::Host)?;
                        ("host", fields.host.is_some() || fields.has_urls)
                    }
                    Need::Status => {
                        fields.status = about("status", Topic::Status)?;
                        ("status", fields.status.is_some())
                    }
                    Need::Header(name) => {
                        (name.as_str(), add(&mut fields.headers, name, header(name)?))
                    }
                    Need::CostHeader(name) => {
                        if !add(&mut fields.cost_headers, name, header(name)?) {
                            notes.push(format!(
                                "resource {id} keeps its first charge, as the log has no {name}"
                            ));
                        }
                        continue;
                    }
                    Need::Closure(name) => {
                        lacks.push(format!("key from the closure {name}"));
                        continue;
                    }
                    Need::CostInCode => {
                        notes.push(format!(
                            "the costs that code gives resource {id} are not replayed"
                        ));
                        continue;
                    }
                    Need::InFlight => {
                        notes.push(format!("in_flight of resource {id} is not replayed, as that takes the time that each request ran"));
                        continue;
                    }
                    Need::Delay => {
                        notes.push(format!("delay of resource {id} is not replayed: a request that would be held counts as denied"));
                        continue;
                    }
                };
                lacks.extend((!is_there).then(|| name.to_owned()));
            }
            if !lacks.is_empty() {
                let lacks = lacks.join(" and no ");
                notes.push(format!(
                    "resource {id} is left out, as the log has no {lacks} (see --key and --field)"
                ));
            }
            fields.is_decided.push(lacks.is_empty());
        }
        let headers =
            (fields.headers.iter().chain(&fields.cost_headers)).map(|(name, _)| name.as_str());
        let known = Vec::from_iter(headers.chain(["method", "path", "request", "host", "status"]));
        match flags
            .iter()
            .find(|(name, _)| !known.iter().any(|own| own.eq_ignore_ascii_case(name)))
        {
            Some((name, _)) => Err(Problem::UnusedField(name.clone())),
            None => Ok(fields),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = usize> {
        let client = [
            self.client.map(|client| client.peer),
            self.client.and_then(|client| client.forwarded),
        ];
        let parts = [self.method, self.path, self.request, self.host, self.status];
        let headers = self
            .headers
            .iter()
            .chain(&self.cost_headers)
            .map(|(_, field)| *field);
        client.into_iter().chain(parts).flatten().chain(headers)
    }
}

/// Adds a header's field to `headers` unless it is listed already, and says whether the header has a field.
fn add(headers: &mut Vec<(HeaderName, usize)>, name: &HeaderName, field: Option<usize>) -> bool {
    if !headers.iter().any(|(own, _)| own == name) {
        headers.extend(field.map(|field| (name.clone(), field)));
    }
    field.is_some()
}
