//! One limit across a fleet, on Redis or Valkey.
