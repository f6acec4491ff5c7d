//! The requests that a limit applies to.

use std::fmt;

use http::Method;

use super::pattern::Pattern;

/// An empty list of paths, methods or hosts means all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    /// Normalized.
    pub(super) paths: Vec<Pattern>,
    /// As written.
    pub(super) except_paths: Vec<Pattern>,
    /// In upper case.
    pub(super) methods: Vec<Method>,
    /// In lower case. A wildcard host starts with its dot.
    pub(crate) hosts: Vec<String>,
}

/// One of the lists of a [`Scope`].
#[derive(Clone, Copy)]
pub(crate) enum List {
    Paths,
    ExceptPaths,
    Methods,
    Hosts,
}

pub(crate) const EMPTY_LIST: &str = "an empty list can never match; leave it out to mean all";

impl Scope {
    pub(crate) fn add(&mut self, list: List, text: &str) -> Result<(), String> {
        match list {
            List::Paths => self.paths.push(Pattern::parse(text)?.normalized()),
            List::ExceptPaths => self.except_paths.push(Pattern::parse(text)?),
            List::Methods => self.methods.push(method(text)?),
            List::Hosts => self.hosts.push(host(text)?),
        }
        Ok(())
    }

    /// Refuses an exception that removes nothing, or that leaves nothing of a path.
    pub(crate) fn check_exceptions(&self) -> Result<(), String> {
        for except in self.exceptions() {
            let text = &except.text;
            if !self.has_path(|path| path.overlaps(&except)) {
                return Err(format!(
                    "the exception {text:?} can never match: it is under none of the paths"
                ));
            }
            if let Some(path) = self.paths.iter().find(|path| except.covers(path)) {
                return Err(format!(
                    "path {:?} can never match: the exception {text:?} covers it",
                    path.text
                ));
            }
        }
        Ok(())
    }

    /// Whether it applies to every request that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        fn all<T>(own: &[T], theirs: &[T], covers: impl Fn(&T) -> bool) -> bool {
            own.is_empty() || (!theirs.is_empty() && theirs.iter().all(covers))
        }
        let is_harmless = |except: Pattern| {
            !other.has_path(|path| path.overlaps(&except))
                || other.exceptions().any(|theirs| theirs.covers(&except))
        };
        let has_host = |host: &String| {
            (self.hosts.iter())
                .any(|own| own == host || (own.starts_with('.') && host.ends_with(own)))
        };
        all(&self.paths, &other.paths, |path| {
            self.has_path(|own| own.covers(path))
        }) && all(&self.methods, &other.methods, |method| {
            self.has_method(method.as_str().as_bytes())
        }) && all(&self.hosts, &other.hosts, has_host)
            && self.exceptions().all(is_harmless)
    }

    /// Whether some request could match the paths and methods of both this scope and `other`.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let has_method = |one: &Self, other: &Self| {
            (other.methods.iter()).any(|method| one.has_method(method.as_str().as_bytes()))
        };
        (other.paths.is_empty()
            || other
                .paths
                .iter()
                .any(|path| self.has_path(|own| own.overlaps(path))))
            && (other.methods.is_empty() || has_method(self, other) || has_method(other, self))
    }

    /// Whether it lists hosts, and none of them is a wildcard.
    pub(crate) fn names_each_host(&self) -> bool {
        !self.hosts.is_empty() && !self.hosts.iter().any(|host| host.starts_with('.'))
    }

    /// Whether it has paths, and each has a parameter of this name.
    pub(crate) fn has_parameter(&self, name: &str) -> bool {
        !self.paths.is_empty()
            && self
                .paths
                .iter()
                .all(|path| path.position_of(name).is_some())
    }

    /// For each path, the position of a parameter.
    #[cfg(feature = "http")]
    pub(crate) fn positions_of(&self, name: &str) -> Vec<Option<usize>> {
        self.paths
            .iter()
            .map(|path| path.position_of(name))
            .collect()
    }

    /// What the parameter at [these positions](Self::positions_of) stands for in one reading of a path.
    #[cfg(feature = "http")]
    pub(crate) fn capture<'a>(
        &self,
        reading: &'a [u8],
        positions: &[Option<usize>],
    ) -> Option<&'a [u8]> {
        (self.paths.iter().zip(positions))
            .find_map(|(path, &position)| path.capture(reading, position))
    }

    /// Whether it matches this reading of a path.
    #[cfg(feature = "http")]
    pub(crate) fn has_reading(&self, reading: &[u8]) -> bool {
        self.has_path(|path| path.capture(reading, None).is_some())
    }

    /// Servers answer `HEAD` with the handler of `GET`, and some ignore a method's case.
    #[inline]
    pub(crate) fn has_method(&self, method: &[u8]) -> bool {
        let is_named = |own: &Method| {
            own.as_str().as_bytes().eq_ignore_ascii_case(method)
                || (own == Method::GET && method.eq_ignore_ascii_case(b"HEAD"))
        };
        self.methods.is_empty() || self.methods.iter().any(is_named)
    }

    pub(crate) fn has(&self, list: List) -> bool {
        match list {
            List::Paths => !self.paths.is_empty(),
            List::ExceptPaths => !self.except_paths.is_empty(),
            List::Methods => !self.methods.is_empty(),
            List::Hosts => !self.hosts.is_empty(),
        }
    }

    fn has_path(&self, test: impl Fn(&Pattern) -> bool) -> bool {
        self.paths.is_empty() || self.paths.iter().any(test)
    }

    fn exceptions(&self) -> impl Iterator<Item = Pattern> {
        self.except_paths.iter().map(Pattern::normalized)
    }
}

/// Each list that is not empty, after a comma.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = |paths: &[Pattern]| Vec::from_iter(paths.iter().map(|path| path.text.clone()));
        let host = |host: &String| {
            if host.starts_with('.') {
                format!("*{host}")
            } else {
                host.clone()
            }
        };
        for (list, label, items) in [
            (List::Hosts, "hosts", self.hosts.iter().map(host).collect()),
            (
                List::Methods,
                "methods",
                self.methods.iter().map(Method::to_string).collect(),
            ),
            (List::Paths, "paths", texts(&self.paths)),
            (List::ExceptPaths, "except", texts(&self.except_paths)),
        ] {
            if self.has(list) {
                write!(f, ", {label} {}", items.join(" "))?;
            }
        }
        Ok(())
    }
}

/// Those of RFC 9110, PATCH, QUERY and WebDAV's. Any other is more likely a typing mistake.
const METHODS: &str = "GET HEAD POST PUT DELETE CONNECT OPTIONS TRACE PATCH QUERY PURGE \
    PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH";

fn method(text: &str) -> Result<Method, String> {
    let known = METHODS
        .split(' ')
        .find(|known| known.eq_ignore_ascii_case(text.trim()));
    (known.and_then(|known| known.parse().ok()))
        .ok_or_else(|| format!("unknown method {text:?}; known methods: {METHODS}"))
}

fn host(text: &str) -> Result<String, String> {
    let lower = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let name = lower.strip_prefix("*.").unwrap_or(&lower);
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_ipv6 = || {
        Some(
            name.strip_prefix('[')?
                .strip_suffix(']')?
                .parse::<std::net::Ipv6Addr>()
                .is_ok(),
        )
    };
    if name.split('.').all(is_label) || is_ipv6() == Some(true) {
        return Ok(lower.trim_start_matches('*').to_owned());
    }
    Err(format!(
        "host {text:?} can never match: write a name such as \"api.example.com\" or \
         \"*.example.com\", in ASCII and with no scheme or port"
    ))
}
