//! Rate limiting for HTTP and gRPC proxies.
