//! Values, locks and invalidation.

mod arguments;
mod entry_type;
mod invalidation;
mod key_operations;
mod locks;
mod repeats;
mod values;
