//! The outcome of a replay under a gate's rules, for each resource.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use ringlimit::http::replay::Replay;
use ringlimit::{Key, KeyRef, OwnedKey};
use serde::Serialize;

use super::chart::moment;
use super::lists::{spreadsheet_text, write_csv};
use super::text::{percent, write_layouts, write_table};
use crate::input::Source;
use crate::printable::{counted, excerpt, grouped, printable};
use crate::rules::{Counts, RulesOutcome};

#[derive(Serialize)]
pub struct RulesSummary<'a> {
    requests: u64,
    allowed: u64,
    denied: u64,
    skipped_lines: u64,
    first_ms: Option<u64>,
    last_ms: Option<u64>,
    inputs: &'a [Source],
    /// What the logs could not decide.
    undecided: Vec<&'a str>,
    resources: Vec<Resource<'a>>,
}

#[derive(Serialize)]
struct Resource<'a> {
    id: &'a str,
    #[serde(flatten)]
    counts: Counts,
    users: usize,
    users_denied: usize,
    most_denied: Vec<UserRow>,
}

#[derive(Serialize)]
struct UserRow {
    key: String,
    #[serde(flatten)]
    counts: Counts,
}

impl<'a> RulesSummary<'a> {
    /// It lists the `top` most denied users of each resource, or all users if `top` is `None`.
    pub fn new(
        inputs: &'a [Source],
        replay: &'a Replay,
        outcome: &RulesOutcome,
        top: Option<usize>,
    ) -> Self {
        let resources = replay.config().resources();
        let mut users =
            vec![HashMap::<&OwnedKey, Counts, ahash::RandomState>::default(); resources.len()];
        let mut totals = vec![Counts::default(); resources.len()];
        for ((route, key), counts) in outcome.accounts.iter().zip(&outcome.counts) {
            totals[route.resource as usize] += *counts;
            if !route.is_preflight {
                *users[route.resource as usize].entry(key).or_default() += *counts;
            }
        }
        let summarize = |((resource, counts), users): (
            (&'a ringlimit::config::Resource, _),
            HashMap<&OwnedKey, Counts, _>,
        )| {
            let is_denied = |counts: &Counts| counts.denials() != 0;
            let listed = users
                .iter()
                .filter(|(_, counts)| top.is_none() || is_denied(counts));
            let mut most_denied = Vec::from_iter(listed.map(|(key, &counts)| UserRow {
                key: name(key, replay),
                counts,
            }));
            most_denied.sort_unstable_by(|a, b| {
                let rank = |user: &UserRow| Reverse((user.counts.denials(), user.counts.requests));
                (rank(a), &a.key).cmp(&(rank(b), &b.key))
            });
            most_denied.truncate(top.unwrap_or(usize::MAX));
            Resource {
                id: resource.id(),
                counts,
                users: users.len(),
                users_denied: users.values().filter(|counts| is_denied(counts)).count(),
                most_denied,
            }
        };
        let notes = inputs
            .iter()
            .flat_map(|input| &input.layout)
            .flat_map(|layout| &layout.notes);
        let mut undecided = Vec::from_iter(notes.map(String::as_str));
        undecided.sort_unstable();
        undecided.dedup();
        let (requests, allowed) = (
            outcome.allowed.len() as u64,
            outcome.allowed.iter().filter(|&&is| is).count() as u64,
        );
        Self {
            requests,
            allowed,
            denied: requests - allowed,
            skipped_lines: inputs.iter().map(|input| input.skipped_lines).sum(),
            first_ms: outcome.span.map(|(first, _)| first),
            last_ms: outcome.span.map(|(_, last)| last),
            inputs,
            undecided,
            resources: resources
                .iter()
                .zip(totals)
                .zip(users)
                .map(summarize)
                .collect(),
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let (Some(first), Some(last)) = (self.first_ms, self.last_ms) else {
            return writeln!(out, "0 requests");
        };
        writeln!(
            out,
            "{}, {} to {}",
            counted(self.requests, "request"),
            moment(first),
            moment(last)
        )?;
        write_layouts(self.inputs, out)?;
        let share = percent(self.denied as f64 / self.requests as f64);
        writeln!(
            out,
            "The gate allows {} and denies {} ({share})",
            grouped(self.allowed),
            grouped(self.denied)
        )?;

        let row = |name: &str, counts: &[u64]| {
            [excerpt(name.as_bytes())]
                .into_iter()
                .chain(counts.iter().copied().map(grouped))
                .collect()
        };
        let header = |names: &str| vec![names.split(',').map(str::to_owned).collect()];
        let mut rows = header("resource,requests,allowed,denied,shadow denied,users,users denied");
        rows.extend(self.resources.iter().map(|own| {
            row(
                own.id,
                &[
                    &columns(own.counts)[..],
                    &[own.users as u64, own.users_denied as u64],
                ]
                .concat(),
            )
        }));
        write_table("By resource", &rows, out)?;
        for resource in self
            .resources
            .iter()
            .filter(|resource| !resource.most_denied.is_empty())
        {
            let mut rows = header("key,requests,allowed,denied,shadow denied");
            rows.extend(
                (resource.most_denied.iter()).map(|user| row(&user.key, &columns(user.counts))),
            );
            write_table(
                &format!("Most denied by {}", excerpt(resource.id.as_bytes())),
                &rows,
                out,
            )?;
        }
        if !self.undecided.is_empty() {
            writeln!(out, "\nNot decided")?;
        }
        (self.undecided.iter())
            .try_for_each(|note| writeln!(out, "  {}", printable(note.as_bytes())))
    }

    /// A row for each listed user of each resource.
    pub fn write_users(&self, out: &mut impl Write) -> io::Result<()> {
        let header = [
            "resource",
            "key",
            "requests",
            "allowed",
            "denied",
            "shadow denied",
        ];
        let rows = self.resources.iter().flat_map(|resource| {
            resource.most_denied.iter().map(|user| {
                let names = [resource.id, &user.key].map(|name| spreadsheet_text(name.as_bytes()));
                names
                    .into_iter()
                    .chain(columns(user.counts).map(|count| count.to_string()))
                    .collect()
            })
        });
        write_csv(header.map(str::to_owned).into(), rows, out)
    }
}

fn columns(counts: Counts) -> [u64; 4] {
    [
        counts.requests,
        counts.allowed,
        counts.denied,
        counts.shadow_denied,
    ]
    .map(u64::from)
}

fn name(key: &OwnedKey, replay: &Replay) -> String {
    match key.as_key() {
        KeyRef::Bytes(text) => str::from_utf8(text).map_or_else(|_| printable(text), str::to_owned),
        KeyRef::Ip(address) if let Some(prefix) = replay.clients().prefix_of(address) => {
            format!("{address}/{prefix}")
        }
        KeyRef::Ip(address) => address.to_string(),
        _ => key.to_string(),
    }
}
