//! Finds fields by what flags, their names or their values say.

use crate::input::format::Format;
use crate::input::format::sample::Field;
use crate::input::options::Options;
use crate::input::problem::{Problem, Role};
use crate::input::text::address::is_address;
use crate::input::text::names::{self, Topic};
use crate::input::text::time::TimeStyle;
use crate::printable::excerpt;

/// Each choice is a position in the format's list of fields.
pub struct Chooser<'a> {
    pub format: &'a Format,
    pub fields: &'a [Field],
    pub options: &'a Options,
    pub style: TimeStyle,
}

impl<'a> Chooser<'a> {
    pub fn new(format: &'a Format, options: &'a Options) -> Self {
        let (fields, mut style) = (&format.fields, options.time_style.clone());
        style.comma = format.comma();
        Self {
            format,
            fields,
            options,
            style,
        }
    }

    /// The field that a flag names, by name or by number.
    pub fn flagged(&self, role: Role, flag: &Option<String>) -> Result<Option<usize>, Problem> {
        let Some(wanted) = flag else { return Ok(None) };
        let exact = self.all(|field| field.name.as_ref() == Some(wanted));
        let alike = self.all(|field| field.is_named(wanted));
        let numbered = (wanted.parse::<usize>().ok())
            .and_then(|number| number.checked_sub(1))
            .filter(|&field| field < self.fields.len());
        let in_log = || {
            self.first_of(names::synonyms(wanted))
                .filter(|_| self.format.is_log())
        };
        let named = self.only(role.clone(), if exact.is_empty() { &alike } else { &exact })?;
        if let found @ Some(_) = named.or(numbered).or_else(in_log) {
            return Ok(found);
        }
        let fields = match self.format.is_log() {
            true => {
                self.list(self.all(|field| field.name.is_some()).into_iter())
                    + ", or a number from 1"
            }
            false => self.list(0..self.fields.len()),
        };
        Err(Problem::NoSuchField {
            role,
            wanted: wanted.clone(),
            fields,
        })
    }

    /// The key that `--key` or the fields' names give. With `needs_address`, users' names do not count.
    pub fn named_key(&self, needs_address: bool) -> Result<Option<usize>, Problem> {
        if let flagged @ Some(_) = self.flagged(Role::Key, &self.options.key)? {
            return Ok(flagged);
        }
        let addresses = || self.all(|field| field.mostly(is_address));
        if self.format.is_log() {
            let client = self.first_of(names::synonyms("client"));
            let mut candidates = addresses();
            candidates.retain(|&field| self.fields[field].name.is_none());
            if candidates.is_empty() {
                candidates = self.free(&[]);
            }
            return (client.map(Some)).ok_or_else(|| self.undecided(Role::Key, &candidates));
        }
        let mut known = self.ranked(names::key_rank);
        known.retain(|&field| !(needs_address && self.fields[field].has_name(names::is_user)));
        // A field that is blank far more often than another is passed over.
        let filled = |field: usize| self.fields[field].values.len();
        let most = known.iter().map(|&field| filled(field)).max();
        let Some(&best) = known.iter().find(|&&field| Some(filled(field) * 2) >= most) else {
            return Ok(None);
        };
        let mut rivals = self.namesakes(best);
        if self.fields[best].has_name(names::is_common_address) {
            let differs = |field: usize| self.fields[field].values != self.fields[best].values;
            rivals.extend(addresses().into_iter().filter(|&field| {
                self.fields[field].has_name(names::is_common_address) && differs(field)
            }));
        }
        self.only(Role::Key, &rivals)
    }

    /// The one field that holds addresses, if there is any.
    pub fn only_address(&self) -> Result<Option<usize>, Problem> {
        self.only(Role::Key, &self.all(|field| field.mostly(is_address)))
    }

    /// The field that holds `topic`, unless it is blank throughout the sample.
    pub fn about(&self, topic: Topic) -> Option<usize> {
        let is_filled = |name: &&str| {
            self.fields
                .iter()
                .any(|field| field.is_named(name) && !field.values.is_empty())
        };
        self.first_of(topic.names().filter(is_filled))
    }

    /// The field that holds a header.
    pub fn header(&self, name: &str) -> Option<usize> {
        self.first_of(names::of_header(name))
    }

    fn first_of(&self, mut names: impl Iterator<Item: AsRef<str>>) -> Option<usize> {
        names.find_map(|name| {
            self.fields
                .iter()
                .position(|field| field.is_named(name.as_ref()))
        })
    }

    /// The key of a table or of JSON whose names do not give it.
    pub fn infer_key(&self, time: usize, cost: Option<usize>) -> Result<usize, Problem> {
        let free = self.free(&[Some(time), cost]);
        let addresses: Vec<_> = free
            .iter()
            .filter(|&&field| self.fields[field].mostly(is_address))
            .collect();
        let is_bare = |field: usize| self.fields[field].name.is_none();
        match (&free[..], &addresses[..]) {
            (&[only], _) if is_bare(only) || !self.holds_times(only) => Ok(only),
            (&[first, ..], _)
                if is_bare(first) && first + 1 == time && !self.holds_times(first) =>
            {
                Ok(first)
            }
            (_, &[&only]) => Ok(only),
            _ => Err(self.undecided(Role::Key, &free)),
        }
    }

    fn all(&self, matches: impl Fn(&Field) -> bool) -> Vec<usize> {
        (0..self.fields.len())
            .filter(|&field| matches(&self.fields[field]))
            .collect()
    }

    pub(super) fn free(&self, taken: &[Option<usize>]) -> Vec<usize> {
        let mut free = self.all(|field| !field.values.is_empty());
        free.retain(|&field| !taken.contains(&Some(field)));
        free
    }

    pub(super) fn ranked(&self, rank: fn(&str) -> Option<usize>) -> Vec<usize> {
        let rank_of = |field: &Field| field.name.as_deref().and_then(rank);
        let mut known = self.all(|field| rank_of(field).is_some());
        known.sort_by_cached_key(|&field| rank_of(&self.fields[field]));
        known
    }

    pub(super) fn namesakes(&self, field: usize) -> Vec<usize> {
        self.all(|other| other.name == self.fields[field].name)
    }

    pub(super) fn only(&self, role: Role, candidates: &[usize]) -> Result<Option<usize>, Problem> {
        match candidates {
            [] | [_] => Ok(candidates.first().copied()),
            _ => Err(Problem::Undecided {
                role,
                fields: self.numbered_list(candidates),
            }),
        }
    }

    pub(super) fn undecided(&self, role: Role, candidates: &[usize]) -> Problem {
        let fields = match candidates {
            [] => self.list(0..self.fields.len()),
            _ => self.list(candidates.iter().copied()),
        };
        Problem::Undecided { role, fields }
    }

    pub fn label(&self, field: usize) -> String {
        match &self.fields[field].name {
            Some(name) => excerpt(name.as_bytes()),
            None if self.format.is_log() => format!("field {}", field + 1),
            None => format!("column {}", field + 1),
        }
    }

    /// The fields as a flag would name them.
    fn list(&self, fields: impl Iterator<Item = usize>) -> String {
        join(fields.map(|field| match self.fields[field].name {
            Some(_) => self.label(field),
            None => self.numbered_list(&[field]),
        }))
    }

    fn numbered_list(&self, fields: &[usize]) -> String {
        join(
            fields
                .iter()
                .map(|&field| format!("{} (`{}`)", field + 1, self.fields[field].example())),
        )
    }
}

fn join(mut items: impl Iterator<Item = String>) -> String {
    const MAX_LISTED: usize = 40;
    let mut listed: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    listed.extend(items.next().map(|_| "…".to_owned()));
    listed.join(", ")
}
