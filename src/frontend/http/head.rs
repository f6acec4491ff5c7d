//! A request's head, however the server holds it.

use http::request::Parts;
use http::{Extensions, HeaderMap, Method, Uri};

pub(super) trait Head {
    fn method(&self) -> &Method;

    fn uri(&self) -> &Uri;

    fn headers(&self) -> &HeaderMap;

    fn extensions(&mut self) -> &mut Extensions;

    /// What closures take. `None` for a request that was left whole, because the gate has no
    /// closure and taking it apart copies it several times.
    fn parts(&self) -> Option<&Parts>;
}

/// Implements [`Head`] for a type that has the fields of [`Parts`].
macro_rules! head_with_parts {
    ($type:ty, |$head:ident| $extensions:expr) => {
        impl super::head::Head for $type {
            #[inline(always)]
            fn method(&self) -> &http::Method {
                &self.method
            }

            #[inline(always)]
            fn uri(&self) -> &http::Uri {
                &self.uri
            }

            #[inline(always)]
            fn headers(&self) -> &http::HeaderMap {
                &self.headers
            }

            #[inline(always)]
            fn extensions(&mut self) -> &mut http::Extensions {
                let $head = self;
                $extensions
            }

            #[inline(always)]
            fn parts(&self) -> Option<&http::request::Parts> {
                Some(self)
            }
        }
    };
}

head_with_parts!(Parts, |head| &mut head.extensions);
#[cfg(feature = "pingora")]
head_with_parts!(pingora_http::RequestHeader, |head| head.extensions_mut());

impl<B> Head for http::Request<B> {
    #[inline(always)]
    fn method(&self) -> &Method {
        self.method()
    }

    #[inline(always)]
    fn uri(&self) -> &Uri {
        self.uri()
    }

    #[inline(always)]
    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    #[inline(always)]
    fn extensions(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    #[inline(always)]
    fn parts(&self) -> Option<&Parts> {
        None
    }
}
