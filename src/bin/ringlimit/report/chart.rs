//! Allowed and denied requests over time, as lines of bars.

use std::io::{self, Write};

use jiff::Timestamp;

use super::summary::Summary;
use crate::printable::counted;
use crate::replay::span_name;

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Times before this one, in 1973, are taken to count from the start of a recording.
const FIRST_DATE_MILLIS: u64 = 100_000_000_000;

pub fn write_chart(summary: &Summary<'_>, out: &mut impl Write) -> io::Result<()> {
    let chart = &summary.chart;
    let counts = chart.allowed.iter().chain(&chart.denied).flatten();
    let tallest = counts.copied().max().unwrap_or(1);
    let steps = chart.allowed[0].len();
    let columns_per_step = (60 / steps).clamp(1, 3);
    let bars = |counts: &[u64]| -> String {
        let bar = |&count: &u64| BARS[(count * 8).div_ceil(tallest) as usize];
        (counts.iter().map(bar))
            .flat_map(|bar| std::iter::repeat_n(bar, columns_per_step))
            .collect()
    };

    let (step, tallest) = (span_name(chart.step_ms), counted(tallest, "request"));
    writeln!(
        out,
        "\nOver time, in steps of {step} (a full bar is {tallest})"
    )?;
    let names = summary.limits.iter().map(|limit| limit.limit.as_str());
    let width = names.clone().map(str::len).max().unwrap_or(0);
    for (limit, name) in names.enumerate() {
        writeln!(
            out,
            "  {name:width$} allowed │{}│",
            bars(&chart.allowed[limit])
        )?;
        writeln!(
            out,
            "  {:width$}  denied │{}│",
            "",
            bars(&chart.denied[limit])
        )?;
    }
    let start = moment(chart.start_ms);
    let end = moment(chart.start_ms + chart.step_ms * steps as u64);
    let room = (steps * columns_per_step + 1).saturating_sub(start.len());
    writeln!(out, "  {:width$}         {start} {end:>room$}", "")
}

/// A date in UTC, or else seconds.
pub fn moment(millis: u64) -> String {
    match Timestamp::from_millisecond(millis as i64) {
        Ok(time) if millis >= FIRST_DATE_MILLIS => time.strftime("%F %T UTC").to_string(),
        _ => format!("{} s", millis as f64 / 1e3),
    }
}
