//! A server, the connections that keep it busy, and the meters that say what that cost it.

use std::fs;
use std::time::Instant;

use crate::report::{self, Report, Target};
use crate::support::scenes::atomically;
use crate::support::{Client, Reply, Server};

/// Enough that the server finds work waiting whenever it looks, as under real load.
const CONNECTIONS: usize = 50;

/// What a part measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Meter {
    Cpu,
    Instructions,
}

impl Meter {
    pub fn pick<T>(self, for_cpu: T, for_instructions: T) -> T {
        if self == Self::Cpu { for_cpu } else { for_instructions }
    }

    /// Launches the server that `prepare` makes from `config`.
    pub fn rig(self, prepare: impl Fn(&str) -> Server, config: &str) -> Rig {
        if self == Self::Instructions {
            return Rig::under_callgrind(prepare(&format!("hz 1\n{config}")));
        }
        let mut server = prepare(config);
        server.launch();
        Rig::new(server)
    }

    /// Opens a table of comparisons.
    pub fn comparisons(self, title: &str, rig: &mut Rig) {
        let unit = self.pick("server CPU ns", "instructions");
        report::comparisons(&format!("{title}: {unit} for each, on {}", rig.version()));
    }

    /// Prints a comparison. One of CPU time also goes in the chart.
    pub fn show(self, report: &mut Report, work: &str, peer: &str, costs: [f64; 2], goal: Target) {
        match self {
            Self::Cpu => report.headline(work, peer, costs, goal),
            Self::Instructions => report::comparison(work, peer, costs, goal),
        }
    }
}

pub struct Rig {
    pub control: Client,
    connections: Vec<Client>,
    pub server: Server,
    /// How many times callgrind has written its counts, if it is counting.
    dumps: Option<u32>,
}

impl Rig {
    pub fn new(server: Server) -> Self {
        let connections = (0..CONNECTIONS).map(|_| server.client()).collect();
        Self { control: server.client(), connections, server, dumps: None }
    }

    /// A rig whose [`Self::cost`] is in instructions. Each `ECHO` ends one count and starts the next.
    pub fn under_callgrind(mut server: Server) -> Self {
        server.wrapper = &[
            "valgrind",
            "--tool=callgrind",
            "--dump-before=echoCommand",
            "--callgrind-out-file=counts",
        ];
        server.launch();
        Self { dumps: Some(0), ..Self::new(server) }
    }

    /// Sends the commands, `depth` at a time on each connection, and checks every reply.
    pub fn drive(&mut self, commands: &[String], depth: usize, expected: &str) -> Vec<Reply> {
        let mut replies = Vec::with_capacity(commands.len());
        for wave in commands.chunks(depth * CONNECTIONS) {
            // Packed beforehand, or the server would sleep and be woken between any two batches.
            let packed: Vec<_> = wave.chunks(depth).map(Client::pack_all).collect();
            self.connections
                .iter_mut()
                .zip(&packed)
                .for_each(|(client, batch)| client.write(batch));
            for (client, batch) in self.connections.iter_mut().zip(wave.chunks(depth)) {
                replies.extend(batch.iter().map(|_| client.receive()));
            }
        }
        let wrong = |reply: &&Reply| matches!(reply, Reply::Error(_)) || !reply.matches(expected);
        assert_eq!(replies.iter().find(wrong), None, "expected {expected}");
        replies
    }

    /// What `work` costs the server for each of `operations`: CPU nanoseconds, or instructions.
    pub fn cost(&mut self, operations: usize, work: impl FnOnce(&mut Self)) -> f64 {
        let before = self.read_meter();
        work(self);
        let after = self.read_meter();
        (if self.dumps.is_some() { after } else { after - before }) / operations as f64
    }

    /// The cost of each of these commands.
    pub fn each(&mut self, commands: &[String], depth: usize, expected: &str) -> f64 {
        self.cost(commands.len(), |rig| drop(rig.drive(commands, depth, expected)))
    }

    fn read_meter(&mut self) -> f64 {
        if self.dumps.is_none() {
            let info = self.control.call("INFO cpu").text();
            let seconds = |name| field(&info, name).parse::<f64>().unwrap();
            return (seconds("used_cpu_user:") + seconds("used_cpu_sys:")) * 1e9;
        }
        self.control.call("ECHO count");
        self.next_count()
    }

    fn next_count(&mut self) -> f64 {
        let dumps = self.dumps.as_mut().expect("callgrind");
        *dumps += 1;
        let counts = fs::read_to_string(self.server.dir().join(format!("counts.{dumps}"))).unwrap();
        field(&counts, "totals:").parse().unwrap()
    }

    /// The cost of running each of these calls of one command, without reading it or sending its
    /// reply. They run in one transaction, which leaves out any work that they give the timer.
    pub fn inside(&mut self, commands: &[String], expected: &str) -> f64 {
        let mark = ["ECHO count".to_owned()];
        let run = |rig: &mut Self| {
            let replies = atomically(&mut rig.control, mark.iter().chain(commands).chain(&mark));
            let ours = &replies.items()[1..=commands.len()];
            assert!(ours.iter().all(|reply| reply.matches(expected)), "expected {expected}");
        };
        let total = if self.dumps.is_some() {
            run(self);
            self.next_count();
            self.next_count()
        } else {
            self.command_time(commands[0].split(' ').next().unwrap(), run)
        };
        total / commands.len() as f64
    }

    /// The slowest command during `work` in ms, if the slow log has any.
    pub fn slowest(&mut self, work: impl FnOnce(&mut Self)) -> Option<f64> {
        self.control.call("SLOWLOG RESET");
        work(self);
        let log = self.control.call("SLOWLOG GET -1");
        let ours = log.items().iter().filter(|entry| !entry[3].matches("[SLOWLOG*"));
        ours.map(|entry| entry[2].int()).max().map(|micros| micros as f64 / 1e3)
    }

    /// Sends `first`, and then `PING` all the while, until `question` is answered with `done`.
    /// Returns the longest wait for a reply and the whole time, in ms.
    pub fn bystander(&mut self, first: &str, question: &str, done: &str) -> (f64, f64) {
        let millis = |since: Instant| since.elapsed().as_secs_f64() * 1e3;
        let (began, mut longest) = (Instant::now(), 0.0);
        let polls = std::iter::repeat_n("PING", 100).chain([question]).cycle();
        for line in std::iter::once(first).chain(polls) {
            let start = Instant::now();
            let reply = self.control.call(line);
            longest = millis(start).max(longest);
            assert!(!matches!(reply, Reply::Error(_)), "{line}: {reply}");
            if reply.matches(done) {
                break;
            }
        }
        (longest, millis(began))
    }

    /// Runs the commands that [`expand`] makes.
    pub fn populate(&mut self, keys: usize, templates: &[&str]) {
        self.drive(&expand(keys, templates), 32, "*");
    }

    /// The nanoseconds that the server spends inside `command` during `work`, from its own statistics.
    pub fn command_time(&mut self, command: &str, work: impl FnOnce(&mut Self)) -> f64 {
        self.control.call("CONFIG RESETSTAT");
        work(self);
        let stats = self.control.info(&format!("cmdstat_{}", command.to_lowercase())).unwrap();
        field(&stats.replace(',', "\n"), "usec=").parse::<f64>().unwrap() * 1e3
    }

    pub fn version(&mut self) -> String {
        match self.control.info("valkey_version") {
            Some(version) => format!("Valkey {version}"),
            None => format!("Redis {}", self.control.info("redis_version").unwrap()),
        }
    }
}

fn field<'a>(text: &'a str, name: &str) -> &'a str {
    text.lines().find_map(|line| line.strip_prefix(name)).expect(name).trim()
}

pub fn lines(count: usize, line: impl FnMut(usize) -> String) -> Vec<String> {
    (0..count).map(line).collect()
}

/// Each template for `keys` numbers. `#` stands for the number, and `%` for its tenth.
pub fn expand(keys: usize, templates: &[&str]) -> Vec<String> {
    let line = |template: &str, n: usize| {
        template.replace('#', &n.to_string()).replace('%', &(n / 10).to_string())
    };
    templates.iter().flat_map(|template| lines(keys, |n| line(template, n))).collect()
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// Measures each of `N` sides in turn, round after round, and returns each one's median. The order
/// is reversed every other round, and a first round warms up and is thrown away.
///
/// A machine's speed drifts, and plain medians could come from a fast round for one side and a slow
/// one for another. So each round is first scaled to the median round's total.
pub fn alternate<const N: usize>(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> [f64; N] {
    let mut run = |round: usize| {
        let mut costs = [0.0; N];
        for turn in 0..N {
            let side = if round.is_multiple_of(2) { turn } else { N - 1 - turn };
            costs[side] = measure(side);
        }
        costs
    };
    run(0);
    let rounds: Vec<_> = (1..=rounds).map(run).collect();
    let total = |costs: &[f64; N]| costs.iter().sum::<f64>();
    let usual = percentile(rounds.iter().map(total).collect(), 50);
    std::array::from_fn(|side| {
        usual * percentile(rounds.iter().map(|costs| costs[side] / total(costs)).collect(), 50)
    })
}
