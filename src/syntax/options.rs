//! The options of the cache commands. `None` stands for the server's configured default.

use super::args::Args;
use super::duration::{self, AGAIN, BACKOFF, EARLY, HOLD, LAG, LOCK_TTL, OPEN, PASS, STALE, WAIT};
use super::keyword::keywords;
use crate::cache::{BatchId, Condition, Jitter, Token, Version};
use crate::change::ChangeId;
use crate::error::{Error, Quoted, Result};
use crate::tag::{LONGEST_TAG, MOST_TAGS};
use crate::time::{Millis, NEVER};

keywords! {
    pub enum ReadKeyword { Wait = c"WAIT", Early = c"EARLY", WithTtl = c"WITHTTL", WithVersion = c"WITHVERSION", Batch = c"BATCH", Lag = c"LAG", Logical = c"LOGICAL" }
}

/// `[lock-ttl] [WAIT timeout] [EARLY window] [WITHTTL] [WITHVERSION] [BATCH id] [LAG time] [LOGICAL]`
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    pub lock_ttl: Option<Millis>,
    pub wait: Millis,
    pub early: Millis,
    pub with_ttl: bool,
    pub with_version: bool,
    pub batch: Option<BatchId>,
    /// The age of the caller's view.
    pub lag: Millis,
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
        ReadKeyword::Lag,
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
                ReadKeyword::Batch => self.batch = Some(BatchId::of(id(&mut args, "BATCH")?)),
                ReadKeyword::Lag => self.lag = args.duration(&LAG)?,
                ReadKeyword::Logical => self.logical = true,
            }
        }
        Ok(self)
    }
}

/// An id that a client has drawn.
#[inline]
fn id<'a>(args: &mut Args<'a, impl AsRef<[u8]>>, keyword: &str) -> Result<&'a [u8]> {
    const LONGEST: usize = 64;
    let id = args.required(keyword)?;
    if !(1..=LONGEST).contains(&id.len()) {
        let id = Quoted(id);
        return Err(Error::new(format!(
            "ERR invalid {keyword} id {id}: expected 1 to {LONGEST} bytes"
        )));
    }
    Ok(id)
}

keywords! {
    pub enum WriteKeyword { Stale = c"STALE", Token = c"TOKEN", Nx = c"NX", Version = c"VERSION", Tags = c"TAGS", Lag = c"LAG", Close = c"CLOSE", WithMark = c"WITHMARK" }
}

/// `[ttl [jitter]] [STALE window] [TOKEN token | NX | CLOSE id] [LAG time] [VERSION n]
/// [TAGS count tag ...] [WITHMARK]`
#[derive(Debug)]
pub struct WriteOptions<'a, A> {
    /// It may be `NEVER`.
    pub ttl: Millis,
    pub jitter: Option<Jitter>,
    pub stale: Option<Millis>,
    pub condition: Condition,
    pub version: Option<Version>,
    pub tags: &'a [A],
    /// The age of the loader's view when its token arrived, or the reply to its first `OPEN`.
    /// Rounded up to milliseconds, it would take in the same writer's previous put.
    pub lag_micros: i64,
    pub close: Option<ChangeId>,
    pub with_mark: bool,
}

impl WriteKeyword {
    pub const WITHOUT_STALE: &[Self] =
        &[Self::Token, Self::Nx, Self::Version, Self::Tags, Self::Lag, Self::Close, Self::WithMark];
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
            Some(default) => args.optional("ttl").map_or(Ok(default), duration::ttl)?,
            None => duration::ttl(args.required("ttl")?)?,
        };
        let jitter = args
            .optional("jitter")
            .map(|text| duration::jitter(text, if ttl == NEVER { 0 } else { ttl }))
            .transpose()?;
        let mut options = Self {
            ttl,
            jitter,
            stale: None,
            condition: Condition::Always,
            version: None,
            tags: &[],
            lag_micros: 0,
            close: None,
            with_mark: false,
        };
        let mut has_lag = false;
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
                WriteKeyword::Lag => {
                    options.lag_micros = LAG.parse_micros(args.required(LAG.name)?)?;
                    has_lag = true;
                }
                WriteKeyword::Close => options.close = Some(ChangeId::of(id(&mut args, "CLOSE")?)),
                WriteKeyword::WithMark => options.with_mark = true,
            }
        }
        if has_lag && options.close.is_none() && !matches!(options.condition, Condition::Fill(_)) {
            return Err(Error::new("ERR LAG needs TOKEN or CLOSE"));
        }
        if options.close.is_some() && options.condition != Condition::Always {
            return Err(Error::new("ERR CLOSE cannot be combined with TOKEN or NX"));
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
    pub enum UnlockKeyword { Failed = c"FAILED", Pass = c"PASS", Drop = c"DROP" }
}

/// `[FAILED [backoff]] [PASS [window] [DROP]]`. The inner `None` is a time that is not given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Release {
    pub failed: Option<Option<Millis>>,
    pub pass: Option<Option<Millis>>,
    /// The key's value goes too.
    pub drops: bool,
}

impl Release {
    pub fn parse(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        let (mut args, mut release) = (Args::new(args), Self::default());
        while let Some(keyword) = args.keyword(UnlockKeyword::ALL)? {
            match keyword {
                UnlockKeyword::Failed => release.failed = Some(args.optional_duration(&BACKOFF)?),
                UnlockKeyword::Pass => release.pass = Some(args.optional_duration(&PASS)?),
                UnlockKeyword::Drop => release.drops = true,
            }
        }
        if release.pass.is_some() && release.failed.is_some_and(|backoff| backoff != Some(0)) {
            return Err(Error::new(
                "ERR FAILED and PASS cannot be combined, unless the backoff is 0",
            ));
        }
        if release.drops && release.pass.is_none() {
            return Err(Error::new("ERR DROP needs PASS"));
        }
        Ok(release)
    }
}

keywords! {
    pub enum InvalidateKeyword { Stale = c"STALE", Again = c"AGAIN", Version = c"VERSION", Hold = c"HOLD", Open = c"OPEN", Close = c"CLOSE", Keep = c"KEEP", WithMark = c"WITHMARK" }
}

/// What an invalidation does to a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Open { id: ChangeId, time: Millis },
    Close(ChangeId),
}

/// `[STALE window] [AGAIN delay] [VERSION n] [HOLD time] [OPEN id time | CLOSE id] [KEEP] [WITHMARK]`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Invalidation {
    /// Zero deletes the key.
    pub stale: Millis,
    pub again: Option<Millis>,
    pub version: Option<Version>,
    pub hold: Option<Millis>,
    pub step: Option<Step>,
    pub keep: bool,
    pub with_mark: bool,
}

impl Invalidation {
    pub fn parse(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        Self::parse_with(args, InvalidateKeyword::ALL)
    }

    /// A tag has no version.
    pub fn parse_for_tag(args: &[impl AsRef<[u8]>]) -> Result<Self> {
        use InvalidateKeyword::{Again, Close, Open, Stale, WithMark};
        Self::parse_with(args, &[Stale, Again, Open, Close, WithMark])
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
                InvalidateKeyword::Open | InvalidateKeyword::Close if options.step.is_some() => {
                    return Err(Error::new("ERR OPEN and CLOSE cannot be combined"));
                }
                InvalidateKeyword::Open => {
                    let id = ChangeId::of(id(&mut args, "OPEN")?);
                    options.step = Some(Step::Open { id, time: args.duration(&OPEN)? });
                }
                InvalidateKeyword::Close => {
                    options.step = Some(Step::Close(ChangeId::of(id(&mut args, "CLOSE")?)));
                }
                InvalidateKeyword::Keep => options.keep = true,
                InvalidateKeyword::WithMark => options.with_mark = true,
            }
        }
        if options.keep && options.step.is_none() {
            return Err(Error::new("ERR KEEP needs OPEN or CLOSE"));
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
