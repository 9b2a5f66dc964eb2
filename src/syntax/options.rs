//! The options of the cache commands. `None` stands for the server's configured default.

use super::Args;
use super::duration::{self, AGAIN, BACKOFF, EARLY, LOCK_TTL, STALE, TTL, WAIT};
use crate::cache::{Jitter, Token};
use crate::error::{Error, Result};
use crate::time::Millis;

/// `[lock-ttl] [WAIT timeout] [EARLY window] [WITHTTL] [LOGICAL]`
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    pub lock_ttl: Option<Millis>,
    pub wait: Millis,
    pub early: Millis,
    pub with_ttl: bool,
    /// A stale value will do.
    pub logical: bool,
}

impl ReadOptions {
    pub const KEYWORDS: &[&str] = &["WAIT", "EARLY", "WITHTTL"];
    pub const KEYWORDS_AND_LOGICAL: &[&str] = &["WAIT", "EARLY", "WITHTTL", "LOGICAL"];

    #[inline(always)]
    pub fn parse(args: &[impl AsRef<[u8]>], keywords: &[&'static str]) -> Result<Self> {
        let mut args = Args::new(args);
        let mut options = Self { lock_ttl: args.optional_duration(&LOCK_TTL)?, ..Self::default() };
        while let Some(keyword) = args.keyword(keywords)? {
            match keyword {
                "WAIT" => options.wait = args.duration(&WAIT)?,
                "EARLY" => options.early = args.duration(&EARLY)?,
                "WITHTTL" => options.with_ttl = true,
                _ => options.logical = true,
            }
        }
        Ok(options)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Always,
    IfMissing,
    /// `None` is text that was never a token. It is refused like any dead one.
    Fill(Option<Token>),
}

/// `[ttl [jitter]] [STALE window] [TOKEN token | NX]`
#[derive(Clone, Copy, Debug)]
pub struct WriteOptions {
    pub ttl: Millis,
    pub jitter: Option<Jitter>,
    pub stale: Option<Millis>,
    pub condition: Condition,
}

impl WriteOptions {
    pub const KEYWORDS: &[&str] = &["TOKEN", "NX"];
    pub const KEYWORDS_AND_STALE: &[&str] = &["STALE", "TOKEN", "NX"];

    /// The ttl is required unless there is a default for it.
    pub fn parse(
        args: &[impl AsRef<[u8]>],
        default_ttl: Option<Millis>,
        keywords: &[&'static str],
    ) -> Result<Self> {
        let mut args = Args::new(args);
        let ttl = match default_ttl {
            Some(default) => args.optional_duration(&TTL)?.unwrap_or(default),
            None => args.duration(&TTL)?,
        };
        let jitter = args.optional("jitter").map(|text| duration::jitter(text, ttl)).transpose()?;
        let mut options = Self { ttl, jitter, stale: None, condition: Condition::Always };
        while let Some(keyword) = args.keyword(keywords)? {
            match keyword {
                "STALE" => options.stale = Some(args.duration(&STALE)?),
                _ if options.condition != Condition::Always => {
                    return Err(Error::new("ERR TOKEN and NX cannot be combined"));
                }
                "TOKEN" => {
                    options.condition = Condition::Fill(Token::parse(args.required("TOKEN")?))
                }
                _ => options.condition = Condition::IfMissing,
            }
        }
        Ok(options)
    }
}

/// `[FAILED [backoff]]`
#[derive(Clone, Copy, Debug)]
pub enum Release {
    Done,
    Failed { backoff: Option<Millis> },
}

impl Release {
    pub fn parse(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut args = Args::new(args);
        let mut release = Self::Done;
        while args.keyword(&["FAILED"])?.is_some() {
            release = Self::Failed { backoff: args.optional_duration(&BACKOFF)? };
        }
        Ok(release)
    }
}

/// `[STALE window] [AGAIN delay]`
#[derive(Clone, Copy, Debug, Default)]
pub struct Invalidation {
    /// Zero deletes the key.
    pub stale: Millis,
    pub again: Option<Millis>,
}

impl Invalidation {
    pub fn parse(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut args = Args::new(args);
        let mut options = Self::default();
        while let Some(keyword) = args.keyword(&["STALE", "AGAIN"])? {
            match keyword {
                "STALE" => options.stale = args.duration(&STALE)?,
                _ => options.again = Some(args.duration(&AGAIN)?),
            }
        }
        Ok(options)
    }
}

/// `count [lock-ttl] [WAIT timeout]`
#[derive(Clone, Copy, Debug)]
pub struct ClaimOptions {
    pub count: usize,
    pub lock_ttl: Option<Millis>,
    pub wait: Millis,
}

impl ClaimOptions {
    pub fn parse(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut args = Args::new(args);
        let count = duration::count("count", args.required("count")?)? as usize;
        let mut options = Self { count, lock_ttl: args.optional_duration(&LOCK_TTL)?, wait: 0 };
        while args.keyword(&["WAIT"])?.is_some() {
            options.wait = args.duration(&WAIT)?;
        }
        Ok(options)
    }
}
