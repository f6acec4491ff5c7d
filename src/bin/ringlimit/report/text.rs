//! The summary, for a person at a terminal.

use std::io::{self, Write};

use super::chart::{moment, write_chart};
use super::summary::{LimitSummary, Summary};
use crate::input::Source;
use crate::printable::{counted, excerpt, grouped};

pub fn write_text(summary: &Summary<'_>, out: &mut impl Write) -> io::Result<()> {
    let (Some(first), Some(last)) = (summary.first_ms, summary.last_ms) else {
        return writeln!(out, "0 requests");
    };
    let requests = counted(summary.requests, "request");
    let users = counted(summary.users, "user");
    writeln!(
        out,
        "{requests} from {users}, {} to {}",
        moment(first),
        moment(last)
    )?;
    write_layouts(summary.inputs, out)?;
    write_totals(summary, out)?;
    write_most_denied(summary, out)?;
    write_chart(summary, out)?;
    write_smallest_limits(summary, out)
}

/// Says how the files were understood, so that a wrong guess is seen.
pub(super) fn write_layouts(inputs: &[Source], out: &mut impl Write) -> io::Result<()> {
    let mut seen = Vec::new();
    for layout in inputs.iter().flat_map(|input| &input.layout) {
        if !seen.contains(&layout) {
            writeln!(out, "Read as {layout}")?;
            seen.push(layout);
        }
    }
    Ok(())
}

fn write_totals(summary: &Summary<'_>, out: &mut impl Write) -> io::Result<()> {
    let row = |label: &str, cell: fn(&LimitSummary) -> String| {
        let cells = summary.limits.iter().map(cell);
        std::iter::once(label.to_owned()).chain(cells).collect()
    };
    let rows = [
        row("limit", |limit| limit.limit.clone()),
        row("allowed", |limit| grouped(limit.allowed)),
        row("denied", |limit| grouped(limit.denied)),
        row("share of requests", |limit| percent(limit.denied_share)),
        row("users denied", |limit| grouped(limit.users_denied)),
        row("share of users", |limit| percent(limit.users_denied_share)),
    ];
    let title = match summary.burst {
        Some(burst) => format!("With {}, burst {burst}", summary.strategy),
        None => format!("With {}", summary.strategy),
    };
    write_table(&title, &rows, out)
}

fn write_most_denied(summary: &Summary<'_>, out: &mut impl Write) -> io::Result<()> {
    if summary.most_denied.is_empty() {
        return Ok(());
    }
    let mut header = vec!["key".to_owned(), "requests".to_owned()];
    header.extend((summary.limits.iter()).map(|limit| format!("denied at {}", limit.limit)));
    let mut rows = vec![header];
    rows.extend(summary.most_denied.iter().map(|user| {
        let counts = std::iter::once(&user.requests).chain(user.denied);
        let counts = counts.map(|&count| grouped(count.into()));
        std::iter::once(excerpt(user.key)).chain(counts).collect()
    }));
    write_table("Most denied users", &rows, out)
}

fn write_smallest_limits(summary: &Summary<'_>, out: &mut impl Write) -> io::Result<()> {
    let labels = ["99% of users", "99.9% of users", "all users"];
    let mut rows = labels.map(|label| vec![label.to_owned()]);
    for smallest in &summary.smallest_limits {
        for (row, limit) in rows
            .iter_mut()
            .zip([smallest.p99, smallest.p99_9, smallest.all])
        {
            row.push(match limit {
                Some(limit) => format!("{limit}/{}", smallest.window),
                None => "needs more burst".to_owned(),
            });
        }
    }
    write_table("Smallest limit that leaves untouched", &rows, out)
}

/// The first column is set left and the others right.
pub(super) fn write_table(
    title: &str,
    rows: &[Vec<String>],
    out: &mut impl Write,
) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..rows[0].len()).filter_map(width).collect();
    writeln!(out, "\n{title}")?;
    for row in rows {
        write!(out, "  {:1$}", row[0], widths[0])?;
        for (cell, width) in row.iter().zip(&widths).skip(1) {
            write!(out, "   {cell:>width$}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// A share that is not exactly 0 or 1 never prints as 0.0% or 100.0%.
pub(super) fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.001 {
        "<0.1%".to_owned()
    } else if share > 0.999 && share < 1.0 {
        ">99.9%".to_owned()
    } else {
        format!("{:.1}%", share * 100.0)
    }
}
