//! A server's reply, with a one-line rendering to compare against.

use std::fmt;
use std::ops::Index;

use redis::Value;

/// Renders as `[hit v nil]`, `{type entry, size 1}`, `42`, `true` or `-ERR ...`.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Nil,
    Int(i64),
    Bool(bool),
    Bytes(Vec<u8>),
    Error(String),
    Array(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
}

impl Reply {
    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(n) => *n,
            other => other.text().parse().expect("an integer"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            other => panic!("expected a string, got {other}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Self::Array(items) => items,
            other => panic!("expected an array, got {other}"),
        }
    }

    /// A field of a RESP3 map, or of the flat array that stands for one in RESP2.
    pub fn get(&self, name: &str) -> Option<&Reply> {
        let key = Self::Bytes(name.into());
        match self {
            Self::Map(pairs) => pairs.iter().find(|pair| pair.0 == key).map(|pair| &pair.1),
            flat => flat.items().chunks(2).find(|pair| pair[0] == key).map(|pair| &pair[1]),
        }
    }

    #[track_caller]
    pub fn field(&self, name: &str) -> &Reply {
        self.get(name).unwrap_or_else(|| panic!("no field {name} in {self}"))
    }

    /// Compares the rendering with `pattern`, in which `*` stands for any text and `<token>` for
    /// a lock's token.
    pub fn matches(&self, pattern: &str) -> bool {
        glob(pattern.as_bytes(), self.to_string().as_bytes())
    }
}

fn glob(pattern: &[u8], text: &[u8]) -> bool {
    if let Some(rest) = pattern.strip_prefix(b"<token>") {
        let digits = text.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        return digits >= 16 && glob(rest, &text[digits..]);
    }
    match pattern {
        [] => text.is_empty(),
        [b'*'] => true,
        [b'*', rest @ ..] => (0..=text.len()).any(|skip| glob(rest, &text[skip..])),
        [first, rest @ ..] => text.first() == Some(first) && glob(rest, &text[1..]),
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        match value {
            Value::Nil => Self::Nil,
            Value::Int(n) => Self::Int(n),
            Value::Boolean(flag) => Self::Bool(flag),
            Value::Okay => Self::Bytes("OK".into()),
            Value::BulkString(bytes) => Self::Bytes(bytes),
            Value::Double(number) => Self::Bytes(number.to_string().into()),
            Value::SimpleString(text) | Value::VerbatimString { text, .. } => {
                Self::Bytes(text.into())
            }
            Value::Array(items) | Value::Set(items) | Value::Push { data: items, .. } => {
                Self::Array(items.into_iter().map(Self::from).collect())
            }
            Value::Map(pairs) => {
                Self::Map(pairs.into_iter().map(|(k, v)| (k.into(), v.into())).collect())
            }
            Value::ServerError(error) => {
                Self::Error(format!("{} {}", error.code(), error.details().unwrap_or_default()))
            }
            other => panic!("unexpected reply {other:?}"),
        }
    }
}

impl Index<usize> for Reply {
    type Output = Reply;

    #[track_caller]
    fn index(&self, position: usize) -> &Reply {
        &self.items()[position]
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => write!(f, "nil"),
            Self::Int(n) => write!(f, "{n}"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Bytes(bytes) if bytes.is_empty() => write!(f, "\"\""),
            Self::Bytes(bytes) => write!(f, "{}", String::from_utf8_lossy(bytes)),
            Self::Error(message) => write!(f, "-{message}"),
            Self::Array(items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(f, "[{}]", items.join(" "))
            }
            Self::Map(pairs) => {
                let pairs: Vec<_> = pairs.iter().map(|(k, v)| format!("{k} {v}")).collect();
                write!(f, "{{{}}}", pairs.join(", "))
            }
        }
    }
}
