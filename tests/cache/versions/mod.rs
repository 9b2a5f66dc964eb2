//! `VERSION`, `HOLD` and `WITHVERSION`: writes ordered by the row's own version.

mod copies;
mod floors;
mod holds;
mod waiters;
