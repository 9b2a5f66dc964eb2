//! `CACHE.BFREBUILD`.

use super::spec;
use crate::engine::filters::rebuild::{abort, begin, commit};
use crate::error::Result;
use crate::host::{Argv, Call};
use crate::syntax::{Args, keywords};

keywords! {
    pub enum Step { Begin = c"BEGIN", Commit = c"COMMIT", Abort = c"ABORT" }
}

pub fn rebuild(call: &mut Call, argv: Argv) -> Result {
    let mut args = Args::new(&argv[2..]);
    let step = args.keyword(Step::ALL);
    if step == Ok(Some(Step::Begin)) {
        let spec = spec::size(&mut args)?;
        args.finish()?;
        let token = begin(call, argv[1], spec)?;
        call.reply().bytes(format!("{token:032x}").as_bytes());
        return Ok(());
    }
    call.redact(3);
    let commits = step? == Some(Step::Commit);
    let token = str::from_utf8(args.required("token")?).ok();
    let token = token.and_then(|text| u128::from_str_radix(text.trim(), 16).ok());
    args.finish()?;
    if commits { commit(call, argv[1], token) } else { abort(call, argv[1], token) }?;
    call.reply().simple(c"OK");
    Ok(())
}
