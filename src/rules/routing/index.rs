//! Finds the limits whose hosts and paths a request has.

use std::collections::HashMap;

use http::header::HOST;
use http::{HeaderMap, Method, Uri};
use smallvec::SmallVec;

use super::plain_host;
use super::scope::Scope;
use super::spelling::{for_each_reading, without_suffix};
use super::trie::Trie;

/// The longest name in the DNS.
const MAX_HOST_BYTES: usize = 253;

/// Positions in the list of scopes that the index was made from.
pub(crate) type Found = SmallVec<[usize; 8]>;

#[derive(Default)]
pub(crate) struct Index {
    any_host: Routes,
    /// A wildcard's name starts with its dot.
    hosts: HashMap<Vec<u8>, Routes, ahash::RandomState>,
    exceptions: Vec<Option<Box<Exceptions>>>,
    /// False if every scope has every host and path.
    is_selective: bool,
}

#[derive(Default)]
struct Routes {
    any_path: Vec<usize>,
    paths: Trie,
}

#[derive(Default)]
struct Exceptions {
    as_written: Trie,
    normalized: Trie,
}

impl Index {
    pub(crate) fn new<'a>(scopes: impl IntoIterator<Item = &'a Scope>) -> Self {
        let mut index = Self::default();
        for (position, scope) in scopes.into_iter().enumerate() {
            if scope.hosts.is_empty() {
                index.any_host.add(scope, position);
            }
            for host in &scope.hosts {
                (index.hosts.entry(host.clone().into()).or_default()).add(scope, position);
            }
            let mut exceptions = None::<Box<Exceptions>>;
            for pattern in &scope.except_paths {
                let exceptions = exceptions.get_or_insert_default();
                exceptions.as_written.insert(pattern, 0);
                exceptions.normalized.insert(&pattern.normalized(), 0);
            }
            index.is_selective |=
                !(scope.hosts.is_empty() && scope.paths.is_empty() && exceptions.is_none());
            index.exceptions.push(exceptions);
        }
        index
    }

    /// The positions of the scopes that have this host and path, in order. They are written to
    /// `buffer`, unless they are the same for every request.
    #[inline(always)]
    pub(crate) fn find<'a, 'u>(
        &'a self,
        method: &Method,
        uri: impl FnOnce() -> &'u Uri,
        headers: &HeaderMap,
        buffer: &'a mut Found,
    ) -> &'a [usize] {
        if !self.is_selective {
            return &self.any_host.any_path;
        }
        self.select(method, uri(), headers, buffer);
        buffer
    }

    fn select(&self, method: &Method, uri: &Uri, headers: &HeaderMap, found: &mut Found) {
        let path = uri.path().as_bytes();
        self.any_host.find(method, path, found);
        if !self.hosts.is_empty() {
            self.find_by_host(method, uri, headers, path, found);
        }
        if found.len() > 1 {
            found.sort_unstable();
            found.dedup();
        }
        let is_excepted = |position: usize| {
            self.exceptions[position]
                .as_ref()
                .is_some_and(|own| own.has(path))
        };
        if found.iter().any(|&position| is_excepted(position)) {
            found.retain(|position| !is_excepted(*position));
        }
    }

    /// A request may name several hosts, and servers disagree on which counts. So it matches the
    /// scopes of all of them.
    fn find_by_host(
        &self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        path: &[u8],
        found: &mut Found,
    ) {
        let lines = headers.get_all(HOST).iter().map(|line| line.as_bytes());
        let mut seen = SmallVec::<[&Routes; 4]>::new();
        for host in lines.chain(uri.host().map(str::as_bytes)).map(plain_host) {
            for start in host.len().saturating_sub(MAX_HOST_BYTES)..host.len() {
                if (start == 0 || host[start] == b'.')
                    && let Some(routes) = self.hosts.get(&host[start..])
                    && !seen.iter().any(|&other| std::ptr::eq(other, routes))
                {
                    seen.push(routes);
                    routes.find(method, path, found);
                }
            }
        }
    }
}

impl Routes {
    fn add(&mut self, scope: &Scope, position: usize) {
        if scope.paths.is_empty() {
            self.any_path.push(position);
        }
        (scope.paths.iter()).for_each(|pattern| self.paths.insert(pattern, position));
    }

    #[inline]
    fn find(&self, method: &Method, path: &[u8], found: &mut Found) {
        self.any_path
            .iter()
            .for_each(|&position| found.push(position));
        for_each_reading(path, |path| {
            let mut find =
                |path: &[u8]| self.paths.find(path, &mut |position| found.push(position));
            find(path);
            without_suffix(method, path, find);
        });
    }
}

impl Exceptions {
    /// A path is excepted only if all its readings are. Otherwise `/static/../login` would pass as
    /// a static file.
    fn has(&self, path: &[u8]) -> bool {
        let mut is_excepted = self.as_written.matches(path);
        if is_excepted {
            for_each_reading(path, |path| is_excepted &= self.normalized.matches(path));
        }
        is_excepted
    }
}
