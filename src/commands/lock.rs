//! `CACHE.RENEW` and `CACHE.UNLOCK`.

use crate::cache::Token;
use crate::engine::entries::lock;
use crate::error::Result;
use crate::host::{Argv, Call};
use crate::syntax::duration::LOCK_TTL;
use crate::syntax::{Args, Release};

pub fn renew(call: &mut Call, argv: Argv) -> Result {
    let token = take_token(call, argv);
    let mut args = Args::new(&argv[3..]);
    let lock_ttl = args.optional_duration(&LOCK_TTL)?;
    args.finish()?;
    let renewed = lock::renew(call, argv[1], token, lock_ttl)?;
    call.reply().int(renewed.into());
    Ok(())
}

pub fn unlock(call: &mut Call, argv: Argv) -> Result {
    let token = take_token(call, argv);
    let released = lock::unlock(call, argv[1], token, Release::parse(&argv[3..])?)?;
    call.reply().int(released.into());
    Ok(())
}

fn take_token(call: &Call, argv: Argv) -> Option<Token> {
    call.redact(2);
    Token::parse(argv[2].bytes())
}
