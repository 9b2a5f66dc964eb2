//! `CACHE.STATS`, `CACHE.LOADS`, `CACHE.TOP`, `CACHE.AUDIT` and `CACHE.DOCTOR`.

use crate::audit::Mismatch;
use crate::cache::Status;
use crate::doctor::{self, LoadFacts};
use crate::engine::Engine;
use crate::engine::observe::{checkup, families, loads};
use crate::error::Result;
use crate::host::{Argument, Call, Deferred, Reply, Value};
use crate::observe::{Activity, Count, Family, Histogram};
use crate::syntax::{Args, StatsKeyword};

const DEFAULT_COUNT: i64 = 10;
const LARGEST_COUNT: i64 = 1000;

pub fn stats(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (out, mut args) = (call.reply(), Args::new(&argv[1..]));
    let keyword = args.keyword(StatsKeyword::ALL)?;
    args.finish()?;
    if keyword == Some(StatsKeyword::Reset) {
        families::reset(engine);
        out.simple(c"OK");
        return Ok(());
    }
    let bounds = Histogram::BOUNDS.iter().map(ToString::to_string);
    let bounds: Vec<_> = bounds.chain(["inf".into()]).collect();
    engine.families.with(|families| {
        let all = families.all();
        out.array(all.len());
        all.into_iter().for_each(|family| send_family(out, family, &bounds));
    });
    Ok(())
}

fn send_family(out: impl Reply, Family { name, total, .. }: &Family, bounds: &[String]) {
    let number = |name: &str, number: u64| {
        out.bytes(name.as_bytes());
        out.int(number.cast_signed());
    };
    out.map(1 + Status::ALL.len() + Count::ALL.len() + 4);
    out.bytes(b"family");
    out.bytes(name);
    Status::ALL.into_iter().for_each(|status| number(status.name(), total[status]));
    Count::ALL.into_iter().for_each(|(count, name)| number(name, total[count]));
    for (name, sum, times) in
        [("load-ms", "load-ms-sum", &total.load_time), ("wait-ms", "wait-ms-sum", &total.wait_time)]
    {
        out.bytes(name.as_bytes());
        out.map(bounds.len());
        bounds.iter().zip(times.cumulative()).for_each(|(bound, count)| number(bound, count));
        number(sum, times.sum);
    }
}

pub fn loads(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let describe = |LoadFacts { db, key, age, client, waiters, gate }| {
        Value::Map(vec![
            ("key", key[..].into()),
            ("db", i64::from(db).into()),
            ("age-ms", age.into()),
            ("client", client.as_bytes().into()),
            ("waiters", Value::count(waiters)),
            ("gate", gate.as_deref().into()),
        ])
    };
    let oldest = loads::oldest(engine, count(argv)?);
    Value::Array(oldest.into_iter().map(describe).collect()).send(&call.reply());
    Ok(())
}

pub fn top(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let describe = |Activity { db, key, loads, waits, refused }| {
        Value::Map(vec![
            ("key", key[..].into()),
            ("db", i64::from(db).into()),
            ("loads", Value::count(loads)),
            ("waits", Value::count(waits)),
            ("refused", Value::count(refused)),
        ])
    };
    let busiest = families::busiest_keys(engine, count(argv)?);
    Value::Array(busiest.into_iter().map(describe).collect()).send(&call.reply());
    Ok(())
}

pub fn audit(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let describe = |Mismatch { db, key, found }: &Mismatch| {
        Value::Map(vec![
            ("key", key[..].into()),
            ("db", i64::from(*db).into()),
            ("ago-ms", (engine.host.monotonic() - found).into()),
        ])
    };
    let count = count(argv)?;
    let latest =
        engine.audit.findings.with(|it| it.mismatches().take(count).map(describe).collect());
    Value::Array(latest).send(&call.reply());
    Ok(())
}

fn count(argv: &[impl Argument]) -> Result<usize> {
    let mut args = Args::new(&argv[1..]);
    let count = if argv.len() > 1 { args.number("count", LARGEST_COUNT)? } else { DEFAULT_COUNT };
    args.finish().and(Ok(count as usize))
}

pub fn doctor(engine: &Engine, call: &mut impl Call, _: &[impl Argument]) -> Result {
    let page = doctor::page(checkup::facts(engine, call));
    call.reply().text(&page);
    Ok(())
}
