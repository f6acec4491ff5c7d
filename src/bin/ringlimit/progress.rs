//! The progress bar. It shows only on a terminal, and only once a run has proved long.

use std::io::Read;
use std::sync::Once;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(500);

/// Dropping it clears the bar.
pub struct Progress {
    bar: ProgressBar,
    shown: Once,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            bar: ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden()),
            shown: Once::new(),
        }
    }

    /// The size of a pipe is not known.
    pub fn begin_reading(&self, total_bytes: Option<u64>) {
        let template = match total_bytes {
            Some(_) => "reading  [{bar:40}] {bytes} of {total_bytes}, {eta} left",
            None => "reading  {bytes}, {bytes_per_sec}",
        };
        self.begin(template, total_bytes.unwrap_or(0));
    }

    pub fn begin_deciding(&self, requests: u64) {
        self.begin("deciding [{bar:40}] {percent}%", requests);
    }

    /// Counts the bytes that are read through the result.
    pub fn watch<R: Read>(&self, reader: R) -> impl Read + use<R> {
        self.bar.wrap_read(reader)
    }

    pub fn advance(&self, requests: u64) {
        self.bar.inc(requests);
        self.show_if_slow();
    }

    pub fn show_if_slow(&self) {
        if self.bar.elapsed() >= PATIENCE {
            // This target draws nothing unless standard error is a terminal.
            (self.shown).call_once(|| self.bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
    }

    fn begin(&self, template: &str, length: u64) {
        let style = ProgressStyle::with_template(template).expect("the templates are fixed");
        self.bar.set_style(style.progress_chars("=> "));
        self.bar.set_position(0);
        self.bar.set_length(length);
    }
}
