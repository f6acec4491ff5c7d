//! A path in axum's route syntax: `/users/{id}/files/{*rest}`.

use percent_encoding::percent_decode;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub(super) text: String,
    pub(super) segments: Vec<PathSegment>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum PathSegment {
    Literal(Vec<u8>),
    /// `prefix{name}suffix`: at least one byte between the two, within one segment.
    Parameter {
        prefix: Vec<u8>,
        suffix: Vec<u8>,
    },
    /// `prefix{*name}`: at least one more byte, to the end of the path.
    Rest {
        prefix: Vec<u8>,
    },
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let fault = |cause: &str| format!("path {text:?} can never match: {cause}");
        let path = (text.trim().strip_prefix('/')).ok_or_else(|| fault("it must start with /"))?;
        if path.contains(['?', '#']) {
            return Err(fault("a path has no query or fragment"));
        }
        let segments: Vec<_> = (path.split('/').map(PathSegment::parse))
            .collect::<Result<_, _>>()
            .map_err(fault)?;
        for segment in &segments[..segments.len() - 1] {
            match segment {
                PathSegment::Rest { .. } => return Err(fault("{*name} must come last")),
                PathSegment::Literal(name) if name.is_empty() => {
                    return Err(fault("it has a doubled slash"));
                }
                _ => {}
            }
        }
        let text = text.trim().to_owned();
        Ok(Self { text, segments })
    }

    /// The pattern decoded, in lower case and with no trailing slash, as requests are compared.
    pub(super) fn normalized(&self) -> Self {
        let plain = |text: &Vec<u8>| lower_case(&Vec::from_iter(percent_decode(text)));
        let segments = self.segments.iter().filter_map(|segment| match segment {
            PathSegment::Literal(name) => {
                (!name.is_empty()).then(|| PathSegment::Literal(plain(name)))
            }
            PathSegment::Parameter { prefix, suffix } => Some(PathSegment::Parameter {
                prefix: plain(prefix),
                suffix: plain(suffix),
            }),
            PathSegment::Rest { prefix } => Some(PathSegment::Rest {
                prefix: plain(prefix),
            }),
        });
        Self {
            text: self.text.clone(),
            segments: segments.collect(),
        }
    }

    /// The position of the segment that has a parameter of this name.
    pub(super) fn position_of(&self, name: &str) -> Option<usize> {
        let (one, rest) = (format!("{{{name}}}"), format!("{{*{name}}}"));
        (self.text.split('/').skip(1))
            .position(|segment| segment.contains(&one) || segment.contains(&rest))
    }

    /// If it matches a path, what the parameter at a position stands for there.
    #[cfg(feature = "http")]
    pub(super) fn capture<'a>(
        &self,
        mut path: &'a [u8],
        position: Option<usize>,
    ) -> Option<&'a [u8]> {
        let mut captured = &path[..0];
        for (place, segment) in self.segments.iter().enumerate() {
            let rest = path.strip_prefix(b"/")?;
            let slash = rest.iter().position(|&byte| byte == b'/');
            let text;
            (text, path) = rest.split_at(
                slash
                    .filter(|_| !matches!(segment, PathSegment::Rest { .. }))
                    .unwrap_or(rest.len()),
            );
            match (segment, segment.ends()) {
                (PathSegment::Literal(name), _) => (name == text).then_some(())?,
                (_, (prefix, suffix)) => {
                    let value = text
                        .strip_prefix(prefix)?
                        .strip_suffix(suffix)
                        .filter(|value| !value.is_empty())?;
                    captured = if position == Some(place) {
                        value
                    } else {
                        captured
                    };
                }
            }
        }
        path.is_empty().then_some(captured)
    }

    /// Whether it matches every path that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        for (own, theirs) in self.segments.iter().zip(&other.segments) {
            match (own, theirs) {
                (PathSegment::Rest { prefix }, _) => return theirs.ends().0.starts_with(prefix),
                (_, PathSegment::Rest { .. }) => return false,
                (PathSegment::Literal(_), _) if own != theirs => return false,
                _ => {}
            }
            let ((prefix, suffix), (start, end)) = (own.ends(), theirs.ends());
            if !start.starts_with(prefix) || !end.ends_with(suffix) {
                return false;
            }
        }
        self.segments.len() == other.segments.len()
    }

    /// Whether some path may match both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        for pair @ (own, theirs) in self.segments.iter().zip(&other.segments) {
            let ((prefix, suffix), (start, end)) = (own.ends(), theirs.ends());
            let starts_agree = start.starts_with(prefix) || prefix.starts_with(start);
            let ends_agree = end.ends_with(suffix) || suffix.ends_with(end);
            match pair {
                (PathSegment::Rest { .. }, _) | (_, PathSegment::Rest { .. }) => {
                    return starts_agree;
                }
                (PathSegment::Literal(_), PathSegment::Literal(_)) if own != theirs => {
                    return false;
                }
                _ if !(starts_agree && ends_agree) => return false,
                _ => {}
            }
        }
        self.segments.len() == other.segments.len()
    }
}

impl PathSegment {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.starts_with([':', '*']) || (text.ends_with('*') && !text.contains('{')) {
            return Err("write {name} for one segment, or {*name} for the rest of the path");
        }
        if matches!(text, "." | "..") {
            return Err("it has a dot segment");
        }
        let (mut bytes, mut literal, mut parameter) = (text.bytes().peekable(), Vec::new(), None);
        while let Some(byte) = bytes.next() {
            if !b"{}".contains(&byte) || bytes.next_if_eq(&byte).is_some() {
                literal.push(byte);
                continue;
            }
            let name = Vec::from_iter(std::iter::from_fn(|| {
                bytes.next_if(|byte| !b"{}".contains(byte))
            }));
            if byte == b'}' || bytes.next() != Some(b'}') || matches!(&*name, b"" | b"*") {
                return Err("braces must enclose a name, or be doubled to stand for themselves");
            }
            if (parameter.replace((std::mem::take(&mut literal), name[0] == b'*'))).is_some() {
                return Err("a segment can have only one parameter");
            }
        }
        match (parameter, literal) {
            (None, name) => Ok(Self::Literal(name)),
            (Some((prefix, false)), suffix) => Ok(Self::Parameter { prefix, suffix }),
            (Some((prefix, true)), suffix) if suffix.is_empty() => Ok(Self::Rest { prefix }),
            _ => Err("{*name} must come last"),
        }
    }

    /// The prefix and the suffix that every match of this segment has.
    fn ends(&self) -> (&[u8], &[u8]) {
        match self {
            Self::Literal(name) => (name, name),
            Self::Parameter { prefix, suffix } => (prefix, suffix),
            Self::Rest { prefix } => (prefix, &[]),
        }
    }
}

pub(crate) fn lower_case(text: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(text).to_lowercase().into_bytes()
}
