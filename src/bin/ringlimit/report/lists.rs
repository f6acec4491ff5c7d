//! Output with a line for each request or each user.

use std::io::{self, Write};

use super::summary::{limit_name, rank};
use crate::printable::printable;
use crate::replay::{Outcome, UNREACHABLE};

/// With several limits, a line has a word for each, set apart by tabs.
pub fn write_decisions<'a>(
    requests: impl Iterator<Item = &'a [bool]>,
    out: &mut impl Write,
) -> io::Result<()> {
    for decisions in requests {
        for (limit, &allowed) in decisions.iter().enumerate() {
            if limit != 0 {
                out.write_all(b"\t")?;
            }
            out.write_all(if allowed { b"allow" } else { b"deny" })?;
        }
        out.write_all(b"\n")?;
    }
    Ok(())
}

pub fn write_users(outcome: &Outcome<'_>, out: &mut impl Write) -> io::Result<()> {
    let mut header = vec!["key".to_owned(), "requests".to_owned()];
    for policy in &outcome.limits.policies {
        header.push(format!("denied at {}", limit_name(policy)));
    }
    for window in &outcome.limits.windows {
        header.push(format!("smallest limit per {}", window.name()));
    }
    let mut users: Vec<_> = outcome.users().collect();
    users.sort_unstable_by_key(rank);
    let rows = users.iter().map(|user| {
        let mut row = vec![spreadsheet_text(user.key), user.requests.to_string()];
        row.extend(user.denied.iter().map(u32::to_string));
        row.extend(user.sufficient.iter().map(|&limit| match limit {
            UNREACHABLE => String::new(),
            _ => limit.to_string(),
        }));
        row
    });
    write_csv(header, rows, out)
}

pub(super) fn write_csv(
    header: Vec<String>,
    rows: impl Iterator<Item = Vec<String>>,
    out: &mut impl Write,
) -> io::Result<()> {
    // Quoted, so that a semicolon in a key starts no cell where that is the usual separator.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(out);
    for row in std::iter::once(header).chain(rows) {
        writer
            .write_record(row)
            .map_err(|error| match error.kind() {
                csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
                _ => error.into(),
            })?;
    }
    writer.flush()
}

/// Puts an apostrophe before a key that a spreadsheet would run as a formula or respell as a number.
pub(super) fn spreadsheet_text(key: &[u8]) -> String {
    const EXACT_DIGITS: usize = 15;
    let text = printable(key);
    let is_respelled = text.parse::<f64>().is_ok_and(|number| {
        number.is_finite() && (text.len() > EXACT_DIGITS || number.to_string() != text)
    });
    if is_respelled || text.trim_start().starts_with(['=', '+', '-', '@', '\'']) {
        format!("'{text}")
    } else {
        text
    }
}
