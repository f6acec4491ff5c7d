//! A limiter's name, which a reload may change while others borrow it.

use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use once_cell::race::OnceBox;

/// It keeps each name that it has had. A meter has only a few, such as `api` and `api/1d`.
pub(crate) struct Name {
    first: Naming,
    present: AtomicUsize,
}

struct Naming {
    text: Box<str>,
    next: OnceBox<Naming>,
}

impl Name {
    pub(crate) fn new(text: impl Into<Box<str>>) -> Self {
        let (text, next) = (text.into(), OnceBox::new());
        Self {
            first: Naming { text, next },
            present: AtomicUsize::new(0),
        }
    }

    #[cfg(all(feature = "config", feature = "http"))]
    pub(crate) fn set(&self, text: &str) {
        let (mut link, mut place) = (&self.first, 0);
        while *link.text != *text {
            link = link.next.get_or_init(|| Box::new(Self::new(text).first));
            place += 1;
        }
        self.present
            .store(place, std::sync::atomic::Ordering::Release);
    }
}

impl Deref for Name {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        let places = 0..self.present.load(Acquire);
        &places
            .fold(&self.first, |link, _| link.next.get().unwrap_or(link))
            .text
    }
}
