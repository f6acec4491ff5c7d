//! Markdown tables.

/// Starts a table. Columns are separated by ` | `.
pub fn begin(title: &str, columns: &str) {
    let rule = "---|".repeat(columns.split('|').count());
    println!("\n### {title}\n\n| {columns} |\n|{rule}");
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

impl Target {
    pub fn is_met_by(self, figure: f64) -> bool {
        match self {
            Self::AtLeast(least) => figure >= least,
            Self::AtMost(most) => figure <= most,
            Self::None => true,
        }
    }

    /// A figure with its unit, marked if it misses this target.
    pub fn judge(self, figure: f64, unit: &str) -> String {
        let is_met = self.is_met_by(figure);
        let digits = if figure < 0.1 { 3 } else { 2 };
        format!(
            "{figure:.digits$}{unit}{}",
            if is_met { "" } else { " (miss)" }
        )
    }

    fn describe(self, unit: &str) -> String {
        match self {
            Self::AtLeast(least) => format!("≥ {least}{unit}"),
            Self::AtMost(most) => format!("≤ {most}{unit}"),
            Self::None => "none".to_owned(),
        }
    }
}

/// Starts a table of [`speedup`] and [`cost`] rows.
pub fn begin_ratios(title: &str) {
    begin(title, "What | Measured | Reference | Ratio | Target");
}

/// A row on how many times faster than a reference something is. Both are in nanoseconds.
pub fn speedup(what: &str, ours: f64, (name, theirs): (&str, f64), target: Target) {
    ratio(
        what,
        [ours, theirs, theirs / ours],
        name,
        target,
        "x as fast",
    );
}

/// A row on how many times the time of a reference something takes.
pub fn cost(what: &str, ours: f64, (name, theirs): (&str, f64), target: Target) {
    ratio(
        what,
        [ours, theirs, ours / theirs],
        name,
        target,
        "x the time",
    );
}

fn ratio(what: &str, [ours, theirs, ratio]: [f64; 3], name: &str, target: Target, unit: &str) {
    let (ours, theirs) = (time(ours), time(theirs));
    let (ratio, target) = (target.judge(ratio, unit), target.describe("x"));
    println!("| {what} | {ours} | {name}: {theirs} | {ratio} | {target} |");
}

pub fn time(nanos: f64) -> String {
    match nanos {
        ..1e3 => format!("{nanos:.1} ns"),
        ..1e6 => format!("{:.1} µs", nanos / 1e3),
        _ => format!("{:.1} ms", nanos / 1e6),
    }
}
