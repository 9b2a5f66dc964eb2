//! `CACHE.STATS`, `CACHE.LOADS`, `CACHE.TOP` and `CACHE.DOCTOR`.

mod doctor;
mod loads;
mod stats;
