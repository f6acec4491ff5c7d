//! Waiting until a request is admitted.
