//! A clean shutdown leaves a marker beside the RDB, and the next start consumes it. Without one, the
//! server's files are older than a crash.
//!
//! Version 1 holds that number, the fingerprint of the final snapshot or 0, whether the AOF was on,
//! whether the node was a replica, the distrusted names, the open changes, which Redis 7.0 leaves out
//! of its RDB, and the XXH3-64 of all that.

use xxhash_rust::xxh3::xxh3_64;

use super::distrust;
use super::state::Start;
use crate::engine::change::stored;
use crate::engine::{Engine, bloom, mark};
use crate::host::{Context, KeyEvents, Loader, Saver, Section, Source};

const VERSION: u64 = 1;

/// The snapshot's file, and the marker's.
fn files(ctx: &mut impl Context) -> [String; 2] {
    let snapshot = ctx.setting("dbfilename").unwrap_or("dump.rdb".into());
    let marker = format!("{snapshot}.clean");
    [snapshot, marker]
}

pub fn saved(engine: &Engine) {
    engine.recovery.has_just_saved.set(true);
    engine.host.run_timer_by(0);
}

/// The server runs its timers only between commands, and only once it has loaded its files.
pub fn timer_ran(engine: &Engine) {
    engine.recovery.has_just_saved.set(false);
    engine.recovery.start.with(Option::take);
    if engine.recovery.has_read_snapshot.take() {
        mark::started(engine);
    }
}

pub fn leave(engine: &Engine, ctx: &mut impl Context) {
    let [snapshot, file] = files(ctx);
    let unsaved = engine.host.info(Section::Persistence, c"rdb_changes_since_last_save");
    let is_saved =
        engine.recovery.has_just_saved.get() && unsaved.is_some_and(|count| count == "0");
    // A server that is stopped while it loads has learnt nothing since the crash.
    if !(is_saved || ctx.flags().has_aof())
        || ctx.flags().loading()
        || bloom::doubt::is_unsent(engine) && !is_saved
    {
        return;
    }
    let mut marker = Vec::new();
    marker.number(VERSION);
    marker.number(engine.host.fingerprint(&snapshot).filter(|_| is_saved).unwrap_or(0));
    marker.number(ctx.flags().has_aof().into());
    marker.number(ctx.flags().replica().into());
    distrust::save(engine, &mut marker);
    stored::save(engine, &mut marker);
    marker.number(xxh3_64(&marker));
    engine.host.write_file(&file, &marker);
}

pub fn consume(engine: &Engine, ctx: &mut impl Context) {
    let [snapshot, file] = files(ctx);
    let found = engine.host.take_file(&file).and_then(|marker| {
        let (mut rest, checksum) = marker.split_last_chunk()?;
        let is_whole = xxh3_64(rest).to_le_bytes() == *checksum && rest.number() == Ok(VERSION);
        let header = [rest.number().ok()?, rest.number().ok()?, rest.number().ok()?];
        is_whole.then(|| (header, rest.to_vec()))
    });
    let (header, marker) = found.unzip();
    let [fingerprint, had_aof, was_replica] = header.unwrap_or_default();
    // A replica that starts as a primary lacks what its own primary wrote meanwhile. In a cluster, the
    // role is not known yet, and only a failover changes it.
    let is_promoted = was_replica == 1 && !ctx.flags().replica() && !ctx.flags().cluster();
    let start = Start {
        marker,
        snapshot_is_final: !is_promoted
            && fingerprint != 0
            && Some(fingerprint) == engine.host.fingerprint(&snapshot),
        aof_is_final: !is_promoted && had_aof == 1,
        syncs_always: !is_promoted
            && header.is_none()
            && ctx.setting("appendfsync").is_some_and(|policy| policy == "always"),
    };
    engine.recovery.start.with(|it| *it = Some(start));
}

pub fn load_started(engine: &Engine, source: Source) {
    let recovery = &engine.recovery;
    recovery.source.set(Some(source));
    let is_old =
        recovery.start.with(|it| it.as_ref().is_some_and(|start| !start.snapshot_is_final));
    if is_old && source == Source::Snapshot && !engine.settings.trust_snapshots.get() {
        recovery.loads_old_snapshot.set(true);
        engine.host.watch_keys(KeyEvents::Writes);
    }
}

pub fn load_ended(engine: &Engine, succeeded: bool) {
    let recovery = &engine.recovery;
    if recovery.loads_old_snapshot.take() && recovery.distrusts.get() {
        engine.host.log_warning(&format!(
            "the snapshot does not follow a clean shutdown, so its {} values are not served as \
             cached rows until they are written again (see cache.trust-snapshots)",
            recovery.distrusted()
        ));
    }
    let incoming = recovery.incoming.with(std::mem::take);
    match (recovery.source.take(), recovery.start.with(Option::take)) {
        (Some(Source::Primary), _) if succeeded => distrust::update(engine, |it| *it = incoming),
        (Some(source @ (Source::Snapshot | Source::Aof)), Some(start)) => {
            let is_aof = source == Source::Aof;
            recovery.has_read_snapshot.set(!is_aof);
            let is_read =
                start.marker.filter(|_| is_aof || start.snapshot_is_final).is_some_and(|marker| {
                    let from = &mut &marker[..];
                    distrust::load(engine, from).and_then(|()| stored::load(engine, from)).is_ok()
                });
            if !(is_read && (start.aof_is_final || !is_aof) || is_aof && start.syncs_always) {
                bloom::doubt::doubt_all(engine);
            }
        }
        _ => {}
    }
}
