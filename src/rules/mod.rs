//! What a rule says, whether a file or code gave it, and whether rules make sense.
//!
//! Errors here are sentences. A gate and a file each wrap them in their own error type.

pub(crate) mod check;
pub(crate) mod description;
pub(crate) mod key_part;
pub(crate) mod meters;
pub(crate) mod routing;
