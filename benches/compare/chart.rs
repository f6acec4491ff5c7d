//! The README's chart: our speed as a multiple of governor's, at each size.

use crate::cell::{Cell, SPREADS};
use crate::contenders::{Algorithm, Setup};
use crate::ratios::{geometric_mean, over_governor};
use crate::system::cores;
use crate::timing::Calls;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/speed.svg");

const LABELS_WIDTH: f64 = 170.0;
const PANEL_WIDTH: f64 = 210.0;
const TOP: f64 = 62.0;
const ROW: f64 = 20.0;

/// Longer bars are cut off here, and their labels give the figure.
const MAX_RATIO: f64 = 5.0;
const WIDTH_OF_1X: f64 = (PANEL_WIDTH - 50.0) / MAX_RATIO;

const PANELS: [(&str, Algorithm, Setup); 3] = [
    ("Token bucket", Algorithm::TokenBucket, Setup::AsShipped),
    (
        "Token bucket, like for like",
        Algorithm::TokenBucket,
        Setup::LikeForLike,
    ),
    (
        "Exact rolling window",
        Algorithm::SlidingLog,
        Setup::AsShipped,
    ),
];

pub fn write(cells: &[Cell]) {
    let rows = SPREADS.map(|spread| [1, cores()].map(|threads| (spread, threads)));
    let rows = rows.as_flattened();
    let (width, bottom) = (
        LABELS_WIDTH + 3.0 * PANEL_WIDTH,
        TOP + ROW * rows.len() as f64,
    );
    let height = bottom + 26.0;
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        text(
            12.0,
            22.0,
            r#"font-size="15" font-weight="bold""#,
            "Decisions a second, as a multiple of governor's",
        ),
    ];
    let baseline = |row: usize| TOP + ROW * row as f64 + 14.0;
    for (row, (spread, threads)) in rows.iter().enumerate() {
        let plural = if *threads == 1 { "" } else { "s" };
        let label = format!("{}, {threads} thread{plural}", spread.name());
        svg.push(text(
            LABELS_WIDTH - 10.0,
            baseline(row),
            r#"text-anchor="end""#,
            &label,
        ));
    }
    for (panel, (title, algorithm, setup)) in PANELS.into_iter().enumerate() {
        let left = LABELS_WIDTH + PANEL_WIDTH * panel as f64;
        svg.push(text(left, TOP - 10.0, r#"font-weight="bold""#, title));
        for mark in [1.0, 2.0] {
            let x = left + mark * WIDTH_OF_1X;
            svg.push(format!(
                r##"<path d="M{x:.1} {TOP}V{bottom}" stroke="#ccc"/>"##
            ));
            svg.push(text(
                x,
                bottom + 16.0,
                r#"text-anchor="middle""#,
                &format!("{mark}x"),
            ));
        }
        for (row, &(spread, threads)) in rows.iter().enumerate() {
            let ratio = geometric_mean(
                (cells.iter())
                    .filter(|cell| (cell.spread, cell.calls) == (spread, Calls::Threads(threads)))
                    .map(|cell| over_governor(cell, algorithm, setup)),
            );
            let (length, y) = (ratio.min(MAX_RATIO) * WIDTH_OF_1X, baseline(row) - 11.0);
            // Rounded down, so that no loss reads as 1.0x.
            let label = format!("{:.1}x", (ratio * 10.0).floor() / 10.0);
            let colour = if ratio >= 1.0 { "#1f6fb2" } else { "#c8702a" };
            svg.push(format!(
                r#"<rect x="{left}" y="{y}" width="{length:.1}" height="14" fill="{colour}"/>"#
            ));
            svg.push(text(left + length + 4.0, baseline(row), "", &label));
        }
    }
    svg.push("</svg>\n".to_owned());
    std::fs::write(PATH, svg.join("\n")).expect("docs/ is writable");
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" {attributes}>{content}</text>"#)
}
