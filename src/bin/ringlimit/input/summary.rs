//! What was read from one file, and what the user should know about it.

use serde::Serialize;

use super::fields::Interpretation;
use super::problem::Skip;
use crate::printable::{counted, grouped};

#[derive(Default, Serialize)]
pub struct Source {
    pub(super) name: String,
    /// An empty file has none.
    #[serde(flatten)]
    pub layout: Option<Interpretation>,
    pub(super) requests: u64,
    pub skipped_lines: u64,
    pub(super) first_skipped: Vec<Skip>,
    /// Lines above a header or an array's opening bracket.
    #[serde(skip)]
    pub(super) title_lines: u64,
}

impl Source {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let mut notes = Vec::new();
        if self.title_lines != 0 {
            notes.push(format!(
                "passed over a title of {}",
                counted(self.title_lines, "line")
            ));
        }
        if let Some(first) = self.first_skipped.first() {
            let mut lines =
                Vec::from_iter(self.first_skipped.iter().map(|skip| skip.line.to_string()));
            if let more @ 1.. = self.skipped_lines - lines.len() as u64 {
                lines.push(format!("and {} more", grouped(more)));
            }
            notes.push(format!(
                "skipped {} ({}); {first}",
                counted(self.skipped_lines, "line"),
                lines.join(", ")
            ));
        }
        match &self.layout {
            Some(layout) => notes.extend_from_slice(&layout.notes),
            None => notes.push("there is nothing in it".to_owned()),
        }
        notes
            .into_iter()
            .map(|note| format!("{}: {note}", self.name))
    }
}
