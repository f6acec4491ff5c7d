//! Takes a few fields out of a JSON record without building the rest.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub type Path = Vec<Step>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Name(Arc<str>),
    Index(usize),
}

/// The text at each path, or `None` if the record is not a valid object or array.
pub fn texts<'a>(json: &'a [u8], paths: &[Path; 3]) -> Option<[Cow<'a, str>; 3]> {
    let members = members(json, paths.each_ref().map(|path| path.first()))?;
    Some(std::array::from_fn(|field| {
        (members[field].and_then(|member| text(member, &paths[field][1..]))).unwrap_or_default()
    }))
}

/// A number stays as it is written. Of a list, such as a header's values, the first counts.
fn text<'a>(mut value: &'a RawValue, mut path: &[Step]) -> Option<Cow<'a, str>> {
    // One list for each step, so that the work stays linear however deep lists are nested.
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
        value = members(json.as_bytes(), [Some(step)])?[0]?;
    }
}

fn members<'a, const N: usize>(
    json: &'a [u8],
    steps: [Option<&Step>; N],
) -> Option<[Option<&'a RawValue>; N]> {
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let members = deserializer.deserialize_any(Members(steps)).ok()?;
    deserializer.end().ok().map(|()| members)
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'s, const N: usize>([Option<&'s Step>; N]);

impl<'de, const N: usize> Visitor<'de> for Members<'_, N> {
    type Value = [Option<&'de RawValue>; N];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = [None; N];
        while let Some(Text(name)) = map.next_key()? {
            let wants =
                (self.0).map(|step| matches!(step, Some(Step::Name(wanted)) if **wanted == *name));
            if wants.contains(&true) {
                keep(&mut found, wants, map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut index) = ([None; N], 0);
        while let Some(item) = items.next_element()? {
            keep(
                &mut found,
                self.0.map(|step| step == Some(&Step::Index(index))),
                item,
            );
            index += 1;
        }
        Ok(found)
    }
}

fn keep<'a, const N: usize>(
    found: &mut [Option<&'a RawValue>; N],
    wants: [bool; N],
    value: &'a RawValue,
) {
    for (slot, _) in found.iter_mut().zip(wants).filter(|&(_, wants)| wants) {
        *slot = Some(value);
    }
}
