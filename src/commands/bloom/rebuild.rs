//! `CACHE.BFREBUILD` and `CACHE.BFGUARD`, by which a filter begins to guard.

use super::spec;
use crate::engine::Engine;
use crate::engine::bloom::guard::{lease, vouch_for};
use crate::engine::bloom::rebuild::{abort, begin, commit};
use crate::error::Result;
use crate::host::{Argument, Call, Reply};
use crate::syntax::duration::FOR;
use crate::syntax::{Args, keywords};

keywords! {
    pub enum Step { Begin = c"BEGIN", Commit = c"COMMIT", Abort = c"ABORT" }
}

keywords! {
    pub enum GuardKeyword { For = c"FOR" }
}

pub fn rebuild(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (name, mut args) = (call.key(&argv[1]), Args::new(&argv[2..]));
    let step = args.keyword(Step::ALL);
    if step == Ok(Some(Step::Begin)) {
        let spec = spec::size(&mut args)?;
        args.finish()?;
        let token = begin(engine, call, name, spec)?;
        call.reply().bytes(format!("{token:032x}").as_bytes());
        return Ok(());
    }
    call.redact(3);
    let commits = step? == Some(Step::Commit);
    let token = str::from_utf8(args.required("token")?).ok();
    let token = token.and_then(|text| u128::from_str_radix(text.trim(), 16).ok());
    args.finish()?;
    if commits { commit(engine, call, name, token) } else { abort(engine, call, name, token) }?;
    call.reply().simple(c"OK");
    Ok(())
}

pub fn guard(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (name, mut args) = (call.key(&argv[1]), Args::new(&argv[2..]));
    let time = args.keyword(GuardKeyword::ALL)?.map(|_| args.duration(&FOR)).transpose()?;
    args.finish()?;
    if let Some(time) = time {
        let is_leased = lease(engine, call, name, time)?;
        call.reply().int(is_leased.into());
    } else {
        vouch_for(engine, call, name)?;
        call.reply().simple(c"OK");
    }
    Ok(())
}
