//! Commands and replies.

use std::cell::RefCell;
use std::ffi::CStr;

use cacheguard::error::Error;
use cacheguard::host::{Incoming, KeyName, Reply, Word};

#[derive(Clone, Default)]
pub struct Command {
    pub db: i32,
    pub argv: Vec<Vec<u8>>,
}

impl Command {
    pub fn new(command: &CStr, key: KeyName, words: &[Word]) -> Self {
        let words = words.iter().map(|word| match *word {
            Word::Str(text) => text.bytes().to_vec(),
            Word::Constant(constant) => constant.bytes.to_vec(),
            Word::Bytes(bytes) => bytes.to_vec(),
            Word::Int(number) => number.to_string().into(),
        });
        let start = [command.to_bytes().to_ascii_uppercase(), key.bytes().to_vec()];
        Self { db: key.db, argv: start.into_iter().chain(words).collect() }
    }
}

/// An element of a reply. An array is only its elements.
#[derive(Debug, PartialEq)]
pub enum Item {
    Nil,
    Int(i64),
    Text(String),
    Error(String),
}

impl Item {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Int(number) = *self { Some(number) } else { None }
    }
}

#[derive(Default)]
pub struct Output(pub RefCell<Vec<Item>>);

impl Reply for &Output {
    fn nil(&self) {
        self.0.borrow_mut().push(Item::Nil)
    }
    fn int(&self, number: i64) {
        self.0.borrow_mut().push(Item::Int(number))
    }
    fn bool(&self, flag: bool) {
        self.int(flag.into())
    }
    fn bytes(&self, bytes: &[u8]) {
        self.text(str::from_utf8(bytes).unwrap())
    }
    fn simple(&self, text: &'static CStr) {
        self.bytes(text.to_bytes())
    }
    fn text(&self, text: &str) {
        self.0.borrow_mut().push(Item::Text(text.into()))
    }
    fn array(&self, _: usize) {}
    fn map(&self, _: usize) {}
    fn error(&self, error: &Error) {
        self.0.borrow_mut().push(Item::Error(error.to_string()))
    }
}

impl Incoming for Command {
    fn arg(&self, position: usize) -> Option<&[u8]> {
        self.argv.get(position).map(Vec::as_slice)
    }
    fn rename(&mut self, name: &'static [u8]) {
        self.argv[0] = name.into()
    }
}
