//! A request's head, however the server holds it.

use http::request::Parts;
use http::{Extensions, HeaderMap, Method, Uri};

pub(crate) trait RequestHead {
    fn method(&self) -> &Method;

    /// As the client sent it.
    fn uri(&self) -> &Uri;

    fn headers(&self) -> &HeaderMap;

    fn extensions(&mut self) -> &mut Extensions;

    /// The head in the form that closures take. `None` if the gate has no closure: the request is
    /// then not split into head and body, which saves 10 to 20 ns.
    fn parts(&self) -> Option<&Parts>;
}

/// A nested axum router takes its prefix off a request's URI. A rule for the whole path would then
/// never match.
#[inline(always)]
pub(crate) fn original_uri<'a>(uri: &'a Uri, _extensions: &'a Extensions) -> &'a Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(original)) = _extensions.get() {
        return original;
    }
    uri
}

/// Implements [`RequestHead`] for a type that has the fields of [`Parts`].
macro_rules! head_with_parts {
    ($type:ty, |$head:ident| $extensions:expr) => {
        impl RequestHead for $type {
            #[inline(always)]
            fn method(&self) -> &http::Method {
                &self.method
            }

            #[inline(always)]
            fn uri(&self) -> &http::Uri {
                original_uri(&self.uri, &self.extensions)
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

impl<B> RequestHead for http::Request<B> {
    #[inline(always)]
    fn method(&self) -> &Method {
        self.method()
    }

    #[inline(always)]
    fn uri(&self) -> &Uri {
        original_uri(self.uri(), self.extensions())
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
