//! `CACHE.BF.REBUILD`.

use super::{limits, spec, store};
use crate::bloom::{Filter, RebuildError, Spec};
use crate::error::{Error, Result};
use crate::host::{Argv, Class, Counter, Ctx, Str, Word};
use crate::syntax::Args;

/// Goes up whenever the server becomes a primary or a replica.
pub static ROLE_CHANGES: Counter = Counter::new();

pub fn rebuild(ctx: &mut Ctx, argv: Argv) -> Result {
    let mut args = Args::new(&argv[2..]);
    let step = args.keyword(&["BEGIN", "COMMIT", "ABORT"]);
    if step == Ok(Some("BEGIN")) {
        let spec = spec::size(&mut args)?;
        args.finish()?;
        return begin(ctx, argv[1], spec);
    }
    ctx.redact(3);
    let commits = step? == Some("COMMIT");
    let token = str::from_utf8(args.required("token")?).ok();
    let token = token.and_then(|text| u128::from_str_radix(text.trim(), 16).ok());
    args.finish()?;
    if commits { commit(ctx, argv[1], token) } else { abort(ctx, argv[1], token) }?;
    ctx.reply().simple(c"OK");
    Ok(())
}

/// The replacement scales as the filter in service does.
fn begin(ctx: &mut Ctx, name: &Str, spec: Spec) -> Result {
    let serving = ctx.write(name).expect::<Filter>()?.map(|filter| filter.serving().expansion());
    let chain = limits::new_chain(Spec { expansion: serving.unwrap_or(spec.expansion), ..spec })?;
    let token = rand::random();
    if serving.is_some() {
        store::reshape(ctx, name, |filter| filter.begin(chain, token, ROLE_CHANGES.get()))?;
    } else {
        store::create(ctx, name, Filter::first_load(chain, token, ROLE_CHANGES.get()));
    }
    ctx.reply().bytes(format!("{token:032x}").as_bytes());
    Ok(())
}

fn commit(ctx: &mut Ctx, name: &Str, token: Option<u128>) -> Result {
    end(ctx, name, |filter| filter.commit(token.ok_or(RebuildError::NotOpen)?, ROLE_CHANGES.get()))
}

fn abort(ctx: &mut Ctx, name: &Str, token: Option<u128>) -> Result {
    if !end(ctx, name, |filter| filter.abort(token.ok_or(RebuildError::NotOpen)?))? {
        ctx.write(name).delete();
        ctx.replicate(c"UNLINK", &[Word::Str(name)]);
        ctx.changed(name, Class::Generic, c"del");
    }
    Ok(())
}

fn end<T>(
    ctx: &mut Ctx,
    name: &Str,
    step: impl FnOnce(&mut Filter) -> std::result::Result<T, RebuildError>,
) -> Result<T> {
    store::reshape(ctx, name, step)?.unwrap_or(Err(RebuildError::NotOpen)).map_err(|error| {
        Error::new(match error {
            RebuildError::NotOpen => "ERR this token's rebuild is not the open one",
            RebuildError::Failed => {
                "ERR the replacement had to refuse an add: BEGIN again, with more capacity or memory"
            }
            RebuildError::Interrupted => {
                "ERR a restart, failover or move may have cost the rebuild some adds: BEGIN again"
            }
        })
    })
}
