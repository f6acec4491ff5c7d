//! Finds all the patterns that a path matches, in time that does not grow with their number.
//!
//! A router such as axum's finds only the best match, and refuses patterns that overlap.

use hashbrown::HashTable;

use super::pattern::{PathSegment, Pattern};

/// Each pattern has a number, which several may share.
#[derive(Default)]
pub(super) struct Trie {
    root: Branch,
    hasher: ahash::RandomState,
}

#[derive(Default)]
struct Branch {
    /// The patterns that end here.
    ends: Vec<usize>,
    /// The patterns that take the rest of the path from here, each with its prefix.
    rests: Vec<(Vec<u8>, usize)>,
    literals: HashTable<(Vec<u8>, Box<Branch>)>,
    /// By prefix and suffix.
    parameters: Vec<([Vec<u8>; 2], Branch)>,
}

impl Trie {
    pub(super) fn insert(&mut self, pattern: &Pattern, number: usize) {
        let (mut node, hash) = (&mut self.root, |name: &[u8]| self.hasher.hash_one(name));
        for segment in &pattern.segments {
            node = match segment.clone() {
                PathSegment::Rest { prefix } => return node.rests.push((prefix, number)),
                PathSegment::Literal(name) => {
                    let entry = (node.literals).entry(
                        hash(&name),
                        |(own, _)| *own == name,
                        |(own, _)| hash(own),
                    );
                    &mut entry.or_insert((name, Box::default())).into_mut().1
                }
                PathSegment::Parameter { prefix, suffix } => {
                    let (ends, parameters) = ([prefix, suffix], &mut node.parameters);
                    match parameters.iter().position(|(own, _)| *own == ends) {
                        Some(index) => &mut parameters[index].1,
                        None => &mut parameters.push_mut((ends, Branch::default())).1,
                    }
                }
            };
        }
        node.ends.push(number);
    }

    /// `path` is empty or starts with a slash.
    #[inline]
    pub(super) fn find(&self, path: &[u8], found: &mut impl FnMut(usize)) {
        self.find_under(&self.root, path, found);
    }

    pub(super) fn matches(&self, path: &[u8]) -> bool {
        let mut is_found = false;
        self.find(path, &mut |_| is_found = true);
        is_found
    }

    fn find_under(&self, mut node: &Branch, mut path: &[u8], found: &mut impl FnMut(usize)) {
        while let Some(rest) = path.strip_prefix(b"/") {
            for (prefix, number) in &node.rests {
                if has_room(rest, prefix, &[]) {
                    found(*number);
                }
            }
            if node.literals.is_empty() && node.parameters.is_empty() {
                return;
            }
            let segment;
            (segment, path) = rest.split_at(
                rest.iter()
                    .position(|&byte| byte == b'/')
                    .unwrap_or(rest.len()),
            );
            for ([prefix, suffix], child) in &node.parameters {
                if has_room(segment, prefix, suffix) {
                    self.find_under(child, path, found);
                }
            }
            match (node.literals).find(self.hasher.hash_one(segment), |(own, _)| own == segment) {
                Some((_, child)) => node = child,
                None => return,
            }
        }
        if path.is_empty() {
            node.ends.iter().copied().for_each(found);
        }
    }
}

/// Whether `text` has something between a prefix and a suffix. Mostly both are empty.
#[inline]
fn has_room(text: &[u8], prefix: &[u8], suffix: &[u8]) -> bool {
    text.len() > prefix.len() + suffix.len()
        && (prefix.is_empty() || text.starts_with(prefix))
        && (suffix.is_empty() || text.ends_with(suffix))
}
