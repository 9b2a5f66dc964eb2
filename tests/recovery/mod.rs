//! What a crash, a promotion or an eviction may have cost, and what the server does about it.

mod eviction;
mod filters;
mod snapshots;
