//! `CACHE.RENEW` and `CACHE.UNLOCK`.

use crate::cache::Token;
use crate::engine::Engine;
use crate::engine::cache::lock;
use crate::error::Result;
use crate::host::{Argument, Call, Reply};
use crate::syntax::duration::LOCK_TTL;
use crate::syntax::{Args, Release};

pub fn renew(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (name, token) = (call.key(&argv[1]), take_token(call, argv));
    let mut args = Args::new(&argv[3..]);
    let lock_ttl = args.optional_duration(&LOCK_TTL)?;
    args.finish()?;
    let renewed = lock::renew(engine, call, name, token, lock_ttl)?;
    call.reply().int(renewed.into());
    Ok(())
}

pub fn unlock(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (name, token) = (call.key(&argv[1]), take_token(call, argv));
    let released = lock::unlock(engine, call, name, token, Release::parse(&argv[3..])?)?;
    call.reply().int(released.into());
    Ok(())
}

fn take_token(call: &impl Call, argv: &[impl Argument]) -> Option<Token> {
    call.redact(2);
    Token::parse(argv[2].bytes())
}
