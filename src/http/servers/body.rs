//! A response's body that holds its request's permits until it ends.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::http::response::quota::Quota;

pin_project! {
    /// A server drops it when the client leaves, which frees the permits too.
    pub(crate) struct GuardedBody<B> {
        #[pin]
        pub(crate) body: B,
        pub(crate) quota: Quota,
    }
}

impl<B: Body> Body for GuardedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.body.as_mut().poll_frame(context));
        let has_more = match &frame {
            Some(Ok(frame)) if let Some(trailers) = frame.trailers_ref() => {
                this.quota.trailers(trailers);
                false
            }
            Some(Ok(_)) => !this.body.is_end_stream(),
            _ => false,
        };
        // Free the permits before the last frame goes out, so that the client's next request finds
        // them free.
        if !has_more {
            *this.quota = Quota::default();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
