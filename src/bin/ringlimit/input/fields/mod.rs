//! Which of a format's fields a replay uses, and what they say about a request.

mod choose;
mod client;
mod times;

use std::fmt;

use serde::Serialize;

pub use self::choose::Chooser;
pub use self::client::ClientFields;

/// How a file was read, in words for the user.
#[derive(PartialEq, Eq, Serialize)]
pub struct Interpretation {
    pub format: String,
    pub key: String,
    pub time: String,
    pub cost: Option<String>,
    /// Which hop counted, if the log has lists of forwarding addresses.
    pub forwarding: Option<&'static str>,
    /// What else the user should know.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Chooser<'_> {
    pub fn layout(&self, key: Option<usize>, time: usize) -> Interpretation {
        Interpretation {
            format: self.format.name.to_owned(),
            key: key.map_or("none".to_owned(), |key| self.label(key)),
            time: self.label(time),
            cost: None,
            forwarding: None,
            notes: Vec::from_iter(self.format.doubt().map(str::to_owned)),
        }
    }
}

impl fmt::Display for Interpretation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (key: {}, time: {}", self.format, self.key, self.time)?;
        if let Some(cost) = &self.cost {
            write!(f, ", cost: {cost}")?;
        }
        f.write_str(")")?;
        self.forwarding
            .iter()
            .try_for_each(|hop| write!(f, "; {hop}"))
    }
}
