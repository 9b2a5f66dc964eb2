//! Values, locks and invalidation.

mod arguments;
mod durations;
mod entry_type;
mod fresh;
mod invalidation;
mod key_operations;
mod locks;
mod pushes;
mod repeats;
mod swapped_databases;
mod values;
mod versions;
