//! From a fill to the last of 1,000 callers having its value: parked, and polling.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::RngExt;

use crate::report::{self, Report, Target};
use crate::rig::percentile;
use crate::support::{Client, Server};

const CALLERS: usize = 1000;
const TRIALS: usize = 100;
const POLL: Duration = Duration::from_millis(100);

pub fn run(_: &mut Report) {
    let server = Server::start();
    let mut loader = server.client();
    let mut callers: Vec<_> = (0..CALLERS).map(|_| server.client()).collect();
    let value = "v".repeat(100);
    let ways = [parked, polling, blpop];
    let trials: Vec<_> =
        (0..TRIALS).map(|_| ways.map(|way| way(&mut loader, &mut callers, &value))).collect();
    report::comparisons("From the fill to the last of 1,000 callers served, ms");
    for (side, peer, target) in
        [(1, "100 ms polling", Target::Faster(10.0)), (2, "BLPOP", Target::AtMost(1.0))]
    {
        for percent in [50, 99] {
            let times = [0, side]
                .map(|side| percentile(trials.iter().map(|trial| trial[side]).collect(), percent));
            report::comparison(&format!("WAIT, p{percent}"), peer, times, target);
        }
    }
}

/// The floor: what the server itself takes to answer as many blocked clients.
fn blpop(loader: &mut Client, callers: &mut [Client], value: &str) -> f64 {
    callers.iter_mut().for_each(|caller| caller.send("BLPOP list 60"));
    loader.wait_for_stat("blocked_clients", CALLERS as i64);
    let push = Client::pack_all(&[format!("RPUSH list{}", format!(" {value}").repeat(CALLERS))]);
    let start = Instant::now();
    loader.write(&push);
    loader.receive();
    callers.iter_mut().for_each(|caller| assert_eq!(caller.receive()[1].bytes(), value.as_bytes()));
    start.elapsed().as_secs_f64() * 1e3
}

fn parked(loader: &mut Client, callers: &mut [Client], value: &str) -> f64 {
    loader.call("DEL k");
    let token = loader.lock("CACHE.GETLOCK k 1m");
    callers.iter_mut().for_each(|caller| caller.send("CACHE.GETLOCK k WAIT 1m"));
    loader.wait_for_stat("cache_waiters", CALLERS as i64);
    let start = Instant::now();
    loader.call(&format!("CACHE.SETJITTER k {value} 60 TOKEN {token}"));
    callers.iter_mut().for_each(|caller| assert_eq!(caller.receive()[1].bytes(), value.as_bytes()));
    start.elapsed().as_secs_f64() * 1e3
}

/// Each caller is at a random point of its sleep when the fill comes, and then asks once more.
fn polling(loader: &mut Client, callers: &mut [Client], value: &str) -> f64 {
    let mut wakes: Vec<_> = callers.iter().map(|_| POLL.mul_f64(rand::rng().random())).collect();
    wakes.sort();
    let start = Instant::now();
    loader.call(&format!("SET k {value} EX 60"));
    for (caller, wake) in callers.iter_mut().zip(wakes) {
        sleep(wake.saturating_sub(start.elapsed()));
        caller.send("GET k");
    }
    assert_eq!(callers[CALLERS - 1].receive().bytes(), value.as_bytes());
    let elapsed = start.elapsed();
    callers[..CALLERS - 1]
        .iter_mut()
        .for_each(|caller| assert_eq!(caller.receive().bytes(), value.as_bytes()));
    elapsed.as_secs_f64() * 1e3
}
