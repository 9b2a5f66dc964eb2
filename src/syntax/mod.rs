//! Pure parsing of what users type. Nothing here has touched a key yet when it fails.

mod args;
pub mod duration;
mod keyword;
mod options;
mod pattern;
pub mod rules;
mod size;

pub use args::Args;
pub use keyword::Keyword;
pub(crate) use keyword::{as_str, keywords};
pub use options::{
    ClaimKeyword, ClaimOptions, InvalidateKeyword, Invalidation, ReadKeyword, ReadOptions, Release,
    StatsKeyword, Step, UnlockKeyword, WriteKeyword, WriteOptions, check_tag,
};
pub use pattern::{Pattern, hash_tag_len};
pub use size::SizeLimit;
