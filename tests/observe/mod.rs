//! `CACHE.STATS`, `CACHE.LOADS`, `CACHE.TOP`, `CACHE.AUDIT` and `CACHE.DOCTOR`.

mod audit;
mod doctor;
mod loads;
mod stats;
