//! The options of the cache commands. `None` stands for the server's configured default.

use super::args::Args;
use super::duration::{self, AGAIN, BACKOFF, EARLY, HOLD, LOCK_TTL, PASS, STALE, TTL, WAIT};
use super::keyword::keywords;
use crate::cache::{BatchId, Condition, Jitter, Token, Version};
use crate::error::{Error, Quoted, Result};
use crate::tag::{LONGEST_TAG, MOST_TAGS};
use crate::time::Millis;

keywords! {
    pub enum ReadKeyword { Wait = c"WAIT", Early = c"EARLY", WithTtl = c"WITHTTL", WithVersion = c"WITHVERSION", Batch = c"BATCH", Logical = c"LOGICAL" }
}

/// `[lock-ttl] [WAIT timeout] [EARLY window] [WITHTTL] [WITHVERSION] [BATCH id] [LOGICAL]`
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    pub lock_ttl: Option<Millis>,
    pub wait: Millis,
    pub early: Millis,
    pub with_ttl: bool,
    pub with_version: bool,
    pub batch: Option<BatchId>,
    /// A stale value will do.
    pub logical: bool,
}

impl ReadOptions {
    pub const GET: &[ReadKeyword] = &[ReadKeyword::WithTtl, ReadKeyword::WithVersion];
    pub const GETLOCK: &[ReadKeyword] = &[
        ReadKeyword::Wait,
        ReadKeyword::Early,
        ReadKeyword::WithTtl,
        ReadKeyword::WithVersion,
        ReadKeyword::Batch,
    ];

    #[inline(always)]
    pub fn parse(args: &[impl AsRef<[u8]>], keywords: &[ReadKeyword]) -> Result<Self> {
        let mut args = Args::new(args);
        Self { lock_ttl: args.optional_duration(&LOCK_TTL)?, ..Self::default() }
            .with(args, keywords)
    }

    /// For a read that takes no lock, and so no `lock-ttl`.
    #[inline(always)]
    pub fn parse_keywords(args: &[impl AsRef<[u8]>], keywords: &[ReadKeyword]) -> Result<Self> {
        Self::default().with(Args::new(args), keywords)
    }

    #[inline(always)]
    fn with(mut self, mut args: Args<impl AsRef<[u8]>>, keywords: &[ReadKeyword]) -> Result<Self> {
        while let Some(keyword) = args.keyword(keywords)? {
            match keyword {
                ReadKeyword::Wait => self.wait = args.duration(&WAIT)?,
                ReadKeyword::Early => self.early = args.duration(&EARLY)?,
                ReadKeyword::WithTtl => self.with_ttl = true,
                ReadKeyword::WithVersion => self.with_version = true,
                ReadKeyword::Batch => self.batch = Some(batch_id(args.required("BATCH")?)?),
                ReadKeyword::Logical => self.logical = true,
            }
        }
        Ok(self)
    }
}

#[inline]
fn batch_id(name: &[u8]) -> Result<BatchId> {
    if !(1..=BatchId::LONGEST).contains(&name.len()) {
        let (name, most) = (Quoted(name), BatchId::LONGEST);
        return Err(Error::new(format!("ERR invalid BATCH id {name}: expected 1 to {most} bytes")));
    }
    Ok(BatchId::of(name))
}

keywords! {
    pub enum WriteKeyword { Stale = c"STALE", Token = c"TOKEN", Nx = c"NX", Version = c"VERSION", Tags = c"TAGS" }
}

/// `[ttl [jitter]] [STALE window] [TOKEN token | NX] [VERSION n] [TAGS count tag ...]`
#[derive(Debug)]
pub struct WriteOptions<'a, A> {
    pub ttl: Millis,
    pub jitter: Option<Jitter>,
    pub stale: Option<Millis>,
    pub condition: Condition,
    pub version: Option<Version>,
    pub tags: &'a [A],
}

impl WriteKeyword {
    pub const WITHOUT_STALE: &[Self] = &[Self::Token, Self::Nx, Self::Version, Self::Tags];
}

impl<'a, A: AsRef<[u8]>> WriteOptions<'a, A> {
    /// The ttl is required unless there is a default for it.
    pub fn parse(
        args: &'a [A],
        default_ttl: Option<Millis>,
        keywords: &[WriteKeyword],
    ) -> Result<Self> {
        let mut args = Args::new(args);
        let ttl = match default_ttl {
            Some(default) => args.optional_duration(&TTL)?.unwrap_or(default),
            None => args.duration(&TTL)?,
        };
        let jitter = args.optional("jitter").map(|text| duration::jitter(text, ttl)).transpose()?;
        let mut options = Self {
            ttl,
            jitter,
            stale: None,
            condition: Condition::Always,
            version: None,
            tags: &[],
        };
        while let Some(keyword) = args.keyword(keywords)? {
            match keyword {
                WriteKeyword::Stale => options.stale = Some(args.duration(&STALE)?),
                WriteKeyword::Token | WriteKeyword::Nx
                    if options.condition != Condition::Always =>
                {
                    return Err(Error::new("ERR TOKEN and NX cannot be combined"));
                }
                WriteKeyword::Token => {
                    options.condition = Condition::Fill(Token::parse(args.required("TOKEN")?))
                }
                WriteKeyword::Version => options.version = Some(version(&mut args)?),
                WriteKeyword::Tags => options.tags = tags(&mut args)?,
                WriteKeyword::Nx => options.condition = Condition::IfMissing,
            }
        }
        Ok(options)
    }
}

fn version(args: &mut Args<impl AsRef<[u8]>>) -> Result<Version> {
    args.number("VERSION", Version::MAX)
}

fn tags<'a, A: AsRef<[u8]>>(args: &mut Args<'a, A>) -> Result<&'a [A]> {
    let count = args.number("TAGS count", MOST_TAGS as i64)? as usize;
    let tags = args.several(count).ok_or_else(|| {
        Error::new(format!("ERR TAGS count is {count}, but fewer arguments follow it"))
    })?;
    tags.iter().try_for_each(|name| check_tag(name.as_ref()))?;
    Ok(tags)
}

pub fn check_tag(name: &[u8]) -> Result {
    if !(1..=LONGEST_TAG).contains(&name.len()) {
        let name = Quoted(name);
        return Err(Error::new(format!(
            "ERR invalid tag {name}: expected 1 to {LONGEST_TAG} bytes"
        )));
    }
    Ok(())
}

keywords! {
    pub enum StatsKeyword { Reset = c"RESET" }
}

keywords! {
    pub enum UnlockKeyword { Failed = c"FAILED", Pass = c"PASS" }
}

/// `[FAILED [backoff] | PASS [window]]`
#[derive(Clone, Copy, Debug)]
pub enum Release {
    Done,
    Failed { backoff: Option<Millis> },
    Pass { window: Option<Millis> },
}

impl Release {
    pub fn parse(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut args = Args::new(args);
        let mut release = Self::Done;
        while let Some(keyword) = args.keyword(UnlockKeyword::ALL)? {
            if !matches!(release, Self::Done) {
                return Err(Error::new("ERR FAILED and PASS cannot be combined"));
            }
            release = match keyword {
                UnlockKeyword::Failed => {
                    Self::Failed { backoff: args.optional_duration(&BACKOFF)? }
                }
                UnlockKeyword::Pass => Self::Pass { window: args.optional_duration(&PASS)? },
            };
        }
        Ok(release)
    }
}

keywords! {
    pub enum InvalidateKeyword { Stale = c"STALE", Again = c"AGAIN", Version = c"VERSION", Hold = c"HOLD" }
}

/// `[STALE window] [AGAIN delay] [VERSION n] [HOLD time]`
#[derive(Clone, Copy, Debug, Default)]
pub struct Invalidation {
    /// Zero deletes the key.
    pub stale: Millis,
    pub again: Option<Millis>,
    pub version: Option<Version>,
    pub hold: Option<Millis>,
}

impl Invalidation {
    pub fn parse(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        Self::parse_with(args, InvalidateKeyword::ALL)
    }

    /// A tag has no version.
    pub fn parse_for_tag(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        Self::parse_with(args, &[InvalidateKeyword::Stale, InvalidateKeyword::Again])
    }

    fn parse_with(args: &[impl AsRef<[u8]>], keywords: &[InvalidateKeyword]) -> Result<Self> {
        let mut args = Args::new(args);
        let mut options = Self::default();
        while let Some(keyword) = args.keyword(keywords)? {
            match keyword {
                InvalidateKeyword::Stale => options.stale = args.duration(&STALE)?,
                InvalidateKeyword::Version => options.version = Some(version(&mut args)?),
                InvalidateKeyword::Hold => options.hold = Some(args.duration(&HOLD)?),
                InvalidateKeyword::Again => options.again = Some(args.duration(&AGAIN)?),
            }
        }
        Ok(options)
    }
}

keywords! {
    pub enum ClaimKeyword { Wait = c"WAIT" }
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
        while args.keyword(ClaimKeyword::ALL)?.is_some() {
            options.wait = args.duration(&WAIT)?;
        }
        Ok(options)
    }
}
