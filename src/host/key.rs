//! Open keys. Reading and writing handles are different types, and close when dropped.
//!
//! A handle borrows its context mutably. So no second handle can free the value under the first,
//! and no lookup, notification or call can run another module's code while one is open. The exception
//! is the server's own `new` event, whose handlers must leave the key alone, as under `SET`.

use super::packed::Packed;
use super::registration::Registered;
use super::text::Str;
use crate::error::{Error, Result};
use crate::time::Millis;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Missing,
    String,
    Other,
}

pub trait Key {
    fn kind(&self) -> Kind;
    /// The bytes of a string, in place.
    fn string(&self) -> Option<&[u8]>;
    /// Unlike [`Self::string`], this does not make the server unpack a compact encoding.
    fn string_len(&self) -> usize;
    /// The key's value, if it is of type `T`.
    fn native<T: Registered>(&self) -> Option<&Packed<T>>;
    fn expiry(&self) -> Millis;

    /// `None` for a missing key, and `WRONGTYPE` for a key of any type but `T`.
    #[inline]
    fn expect<T: Registered>(&self) -> Result<Option<&Packed<T>>> {
        match self.native() {
            None if self.kind() != Kind::Missing => Err(Error::wrong_type()),
            found => Ok(found),
        }
    }
}

pub trait KeyMut: Key {
    fn native_mut<T: Registered>(&mut self) -> Option<&mut Packed<T>>;
    /// Replaces whatever the key holds, and its expiry.
    fn set_native<T: Registered>(&mut self, value: Box<Packed<T>>);
    /// Puts `value` in place of the `T` that the key holds, which is not unlinked.
    fn swap_native<T: Registered>(&mut self, value: Box<Packed<T>>);
    /// Replaces whatever the key holds, and its expiry.
    fn set_string(&mut self, value: Str, expiry: Millis);
    fn set_expiry(&mut self, expiry: Millis);
    fn delete(&mut self);

    /// As [`Key::expect`].
    fn expect_mut<T: Registered>(&mut self) -> Result<Option<&mut Packed<T>>> {
        if self.kind() == Kind::Missing {
            return Ok(None);
        }
        self.native_mut().map(Some).ok_or_else(Error::wrong_type)
    }
}
