//! Takes a few fields out of a JSON record without building the rest.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use smallvec::{SmallVec, smallvec};

/// One for each field that is wanted.
type Few<T> = SmallVec<[T; 4]>;

pub type Path = Vec<Step>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Name(Arc<str>),
    Index(usize),
}

/// The text at each path, or `None` if the record is not a valid object or array.
pub fn texts<'a>(json: &'a [u8], paths: &[&[Step]]) -> Option<Few<Cow<'a, str>>> {
    let text = |(member, path): (Option<_>, &&[Step])| text(member?, &path[1..]);
    Some(
        members(json, paths)?
            .into_iter()
            .zip(paths)
            .map(text)
            .map(Option::unwrap_or_default)
            .collect(),
    )
}

/// A number stays as it is written. Of a list, such as a header's values, the first counts.
fn text<'a>(mut value: &'a RawValue, mut path: &[Step]) -> Option<Cow<'a, str>> {
    // Each step looks inside at most one list, so that the work stays linear however deep lists are
    // nested.
    let mut may_be_list = true;
    loop {
        let json = value.get();
        let step = match (json.as_bytes().first()?, path) {
            (b'[', _) if std::mem::take(&mut may_be_list) => &Step::Index(0),
            (b'{', [step, rest @ ..]) => {
                (path, may_be_list) = (rest, true);
                step
            }
            (b'"', []) => return serde_json::from_str(json).ok().map(|Text(text)| text),
            (b'{' | b'[' | b'n', _) | (_, [_, ..]) => return None,
            (_, []) => return Some(json.into()),
        };
        value = members(json.as_bytes(), &[std::slice::from_ref(step)])?[0]?;
    }
}

/// The member at which each path starts.
fn members<'a>(json: &'a [u8], paths: &[&[Step]]) -> Option<Few<Option<&'a RawValue>>> {
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let members = deserializer.deserialize_any(Members(paths)).ok()?;
    deserializer.end().ok().map(|()| members)
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'s>(&'s [&'s [Step]]);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Few<Option<&'de RawValue>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = smallvec![None; self.0.len()];
        while let Some(Text(name)) = map.next_key()? {
            let is_wanted =
                |path: &[Step]| matches!(&path[0], Step::Name(wanted) if **wanted == *name);
            if self.0.iter().copied().any(is_wanted) {
                self.keep(&mut found, is_wanted, map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut index) = (smallvec![None; self.0.len()], 0);
        while let Some(item) = items.next_element()? {
            self.keep(&mut found, |path| path[0] == Step::Index(index), item);
            index += 1;
        }
        Ok(found)
    }
}

impl Members<'_> {
    fn keep<'a>(
        &self,
        found: &mut Few<Option<&'a RawValue>>,
        is_wanted: impl Fn(&[Step]) -> bool,
        value: &'a RawValue,
    ) {
        for (slot, _) in found
            .iter_mut()
            .zip(self.0)
            .filter(|(_, path)| is_wanted(path))
        {
            *slot = Some(value);
        }
    }
}
