//! A key, as the engine has it open.

use std::any::Any;

use cacheguard::cache::Entry;
use cacheguard::engine::Engine;
use cacheguard::host::{Key, KeyMut, KeyName, Kind, Native, Packed, Registered, Str};
use cacheguard::key::DbKey;
use cacheguard::time::{Millis, NEVER};

/// A `Vec<u8>` or a `Box<Packed<T>>`, and its expiry.
pub type Stored = Option<(Box<dyn Any>, Millis)>;

pub struct OpenKey<'a> {
    pub engine: &'a Engine,
    pub name: DbKey,
    pub stored: &'a mut Stored,
}

impl Key for OpenKey<'_> {
    fn kind(&self) -> Kind {
        match self.stored {
            None => Kind::Missing,
            Some(_) => self.string().map_or(Kind::Other, |_| Kind::String),
        }
    }
    fn string(&self) -> Option<&[u8]> {
        self.stored.as_ref()?.0.downcast_ref::<Vec<u8>>().map(Vec::as_slice)
    }
    fn string_len(&self) -> usize {
        self.string().map_or(0, <[u8]>::len)
    }
    fn native<T: Registered>(&self) -> Option<&Packed<T>> {
        self.stored.as_ref()?.0.downcast_ref::<Box<Packed<T>>>().map(Box::as_ref)
    }
    fn expiry(&self) -> Millis {
        self.stored.as_ref().map_or(NEVER, |(_, expiry)| *expiry)
    }
}

impl KeyMut for OpenKey<'_> {
    fn native_mut<T: Registered>(&mut self) -> Option<&mut Packed<T>> {
        self.stored.as_mut()?.0.downcast_mut::<Box<Packed<T>>>().map(Box::as_mut)
    }
    fn set_native<T: Registered>(&mut self, value: Box<Packed<T>>) {
        self.delete();
        *self.stored = Some((Box::new(value), NEVER));
    }
    fn swap_native<T: Registered>(&mut self, value: Box<Packed<T>>) {
        *self.stored.as_mut().and_then(|it| it.0.downcast_mut()).expect("the same type") = value;
    }
    fn set_string(&mut self, value: Str, expiry: Millis) {
        self.delete();
        *self.stored = Some((Box::new(value.bytes().to_vec()), expiry));
    }
    fn set_expiry(&mut self, expiry: Millis) {
        self.stored.as_mut().expect("a value").1 = expiry
    }
    fn delete(&mut self) {
        if let Some(entry) = self.native::<Entry>() {
            entry.unlinked(self.engine, KeyName::from(&self.name));
        }
        *self.stored = None;
    }
}
