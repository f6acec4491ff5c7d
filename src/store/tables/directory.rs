//! One shard's keys of one width: a directory of segments, as in extendible hashing.
//!
//! A key's *position* is 32 bits of its hash. A directory of depth `d` has an entry for each value
//! of the first `d` bits, and a segment of depth `s` takes the `2^(d - s)` entries of its own range.
//!
//! Only the holder of the shard's lock writes here. Each `Release` store of a pointer publishes its
//! target to the `Acquire` loads of lookups. A lookup that is led to a segment that has just been
//! replaced still finds its key there, forwarded.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{Block, Pages};
use super::entry::Entry;
use super::key::HashedKey;
use super::segment::{Header, Segment};
use crate::sync::{AtomicPtr, Guard};

#[repr(align(64))]
struct Aligned;

type DirectoryBlock = Block<Aligned, AtomicPtr<Header>>;

/// The low bits of a pointer to a directory hold the shift that turns a position into an index. Not
/// having to load that saves a lookup 2 ns.
const LOW_BITS: usize = align_of::<Aligned>() - 1;

/// Where a key lies in its table's directory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position(u32);

impl Position {
    /// Uses the bits of the hash that choose neither the shard nor the slot.
    #[inline(always)]
    pub(crate) fn of(hash: u64) -> Self {
        Self(hash as u32)
    }

    /// Its first `depth` bits.
    #[inline(always)]
    pub(crate) fn prefix(self, depth: u32) -> usize {
        (u64::from(self.0) << depth >> u32::BITS) as usize
    }

    /// A position in the other half of the range of depth `depth - 1` that holds this one.
    pub(crate) fn buddy(self, depth: u32) -> Self {
        Self(self.0 ^ 1 << (u32::BITS - depth))
    }

    /// The first position past the range of depth `depth` that holds this one.
    pub(crate) fn after(self, depth: u32) -> Option<Self> {
        let next = (self.prefix(depth) as u64 + 1) << (u32::BITS - depth);
        u32::try_from(next).ok().map(Self)
    }
}

#[derive(Clone, Copy)]
struct Directory<'g> {
    pointer: *mut Aligned,
    entries: &'g [AtomicPtr<Header>],
}

impl<'g> Directory<'g> {
    fn allocate(depth: u32, segment: impl Fn(usize) -> *mut Header) -> *mut Aligned {
        let entry = |index| AtomicPtr::new(segment(index));
        DirectoryBlock::allocate(Aligned, 1 << depth, entry)
            .map_addr(|address| address | (u32::BITS - depth) as usize)
    }

    /// # Safety
    ///
    /// `pointer` is null, or came from [`allocate`](Self::allocate) and lives for `'g` together
    /// with the segments that it lists.
    #[inline(always)]
    unsafe fn from_pointer(pointer: *mut Aligned) -> Option<Self> {
        let (block, len) = Self::parts(pointer);
        if block.is_null() {
            return None;
        }
        // SAFETY: as the caller promises.
        let entries = unsafe { DirectoryBlock::items(block, 0, len) };
        Some(Self { pointer, entries })
    }

    #[inline(always)]
    fn parts(pointer: *mut Aligned) -> (*mut Aligned, usize) {
        let len = (1_u64 << u32::BITS >> (pointer.addr() & LOW_BITS)) as usize;
        (pointer.map_addr(|address| address & !LOW_BITS), len)
    }

    fn depth(self) -> u32 {
        self.entries.len().ilog2()
    }

    #[inline(always)]
    fn segment(self, position: Position) -> Segment<'g> {
        let index = u64::from(position.0) >> (self.pointer.addr() & LOW_BITS);
        // SAFETY: that is less than the length, and the directory's segments live for `'g`.
        unsafe { Segment::from_pointer(self.entries.get_unchecked(index as usize).load(Acquire)) }
    }

    unsafe fn free(pointer: *mut (), _: usize) {
        let (block, len) = Self::parts(pointer.cast());
        // SAFETY: callers pass a directory that nothing uses, and it has this length.
        unsafe { DirectoryBlock::free(block, len, Pages::Keep) }
    }
}

/// A pointer to the directory, which is null while the table has no key.
pub(crate) struct Table(AtomicPtr<Aligned>);

impl Table {
    pub(crate) fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline(always)]
    pub(crate) fn segment<'g>(
        &'g self,
        position: Position,
        guard: &'g Guard,
    ) -> Option<Segment<'g>> {
        Some(self.directory(guard)?.segment(position))
    }

    /// # Safety
    ///
    /// All this table's segments have the key's width.
    #[inline(always)]
    pub(crate) unsafe fn find<'g>(
        &'g self,
        key: &HashedKey,
        guard: &'g Guard,
    ) -> Option<Entry<'g>> {
        let segment = self.segment(Position::of(key.hash), guard)?;
        // SAFETY: as the caller promises.
        let (slot, tag) = unsafe { segment.find(key) }?;
        Some(Entry::new(segment, slot, tag))
    }

    /// Puts `segments`, of one depth, side by side in the range that holds `position`.
    /// The caller holds the shard's lock, and retires the segments that were there.
    pub(crate) fn install<'g>(
        &'g self,
        position: Position,
        segments: &[Segment<'g>],
        guard: &'g Guard,
    ) {
        let depth = segments[0].depth();
        let Some(mut directory) = self.directory(guard) else {
            return (self.0).store(Directory::allocate(0, |_| segments[0].pointer()), Release);
        };
        if depth > directory.depth() {
            directory = self.resize(directory, depth, guard);
        }
        let each = 1 << (directory.depth() - depth);
        let first = position.prefix(depth) / segments.len() * segments.len() * each;
        let range = &directory.entries[first..][..segments.len() * each];
        for (index, entry) in range.iter().enumerate() {
            entry.store(segments[index / each].pointer(), Release);
        }

        // The directory can halve once every pair of entries is equal. The check starts from the
        // end, because merges mostly go from the start, so it usually fails at once.
        let is_pair = |pair: &[AtomicPtr<Header>]| pair[0].load(Relaxed) == pair[1].load(Relaxed);
        if depth < directory.depth() && directory.entries.rchunks(2).all(is_pair) {
            self.resize(directory, directory.depth() - 1, guard);
        }
    }

    /// Empties a table of one segment. The caller holds the shard's lock, and retires the segment.
    pub(crate) fn clear(&self, guard: &Guard) {
        if let Some(directory) = self.directory(guard) {
            self.replace(directory, ptr::null_mut(), guard);
        }
    }

    fn resize<'g>(&'g self, old: Directory<'g>, depth: u32, guard: &'g Guard) -> Directory<'g> {
        let segment = |index: usize| old.entries[index << old.depth() >> depth].load(Relaxed);
        self.replace(old, Directory::allocate(depth, segment), guard);
        self.directory(guard).unwrap_or(old)
    }

    fn replace(&self, old: Directory<'_>, new: *mut Aligned, guard: &Guard) {
        self.0.store(new, Release);
        let bytes = DirectoryBlock::bytes(old.entries.len());
        // SAFETY: the store unlinked it, and no other thread writes to the table.
        unsafe { guard.retire(old.pointer.cast(), Directory::free, bytes) };
    }

    #[inline(always)]
    fn directory<'g>(&'g self, _: &'g Guard) -> Option<Directory<'g>> {
        // SAFETY: directories and segments are retired when they are unlinked, so the guard keeps
        // them alive.
        unsafe { Directory::from_pointer(self.0.load(Acquire)) }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: nothing uses a table that is dropped, and it owns all that is linked in it.
        unsafe {
            let Some(directory) = Directory::from_pointer(self.0.load(Relaxed)) else {
                return;
            };
            let mut next = Some(Position::default());
            while let Some(position) = next {
                let segment = directory.segment(position);
                next = position.after(segment.depth());
                for (_, entry) in Entry::all(segment, 0) {
                    entry.load().state.destroy();
                }
                segment.free(Pages::Keep);
            }
            Directory::free(directory.pointer.cast(), 0);
        }
    }
}
