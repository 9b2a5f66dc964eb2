//! The marks of one node's own writes.
//!
//! Asking the server for its replication offset is too slow to do for each write. So writes are only
//! counted, and a sample now and then ties the count to the offset and the time.

use std::collections::VecDeque;

use super::name::{Mark, Safety};
use crate::time::Millis;

/// The most earlier origins to remember. A mark from before those is lost.
const MOST_ORIGINS: usize = 16;
/// Past this, the latest sample replaces the one before, whose marks then wait for it.
const MOST_SAMPLES: usize = 64;

#[derive(Clone, Copy)]
struct Sample {
    number: u64,
    offset: u64,
    time: Millis,
}

pub struct NodeMarks {
    last: Mark,
    /// How far this node holds the writes of earlier origins, the latest first.
    held: VecDeque<Mark>,
    samples: VecDeque<Sample>,
    /// All up to this number is safe. Zero stands for the earlier origins.
    safe: Option<u64>,
}

impl NodeMarks {
    pub fn new(origin: u64) -> Self {
        let (held, samples) = Default::default();
        Self { last: Mark { origin, number: 0 }, held, samples, safe: None }
    }

    /// For a node that keeps its data in another role.
    pub fn change_origin(&mut self, origin: u64) {
        self.hold(self.last);
        (self.last, self.safe) = (Mark { origin, number: 0 }, None);
        self.samples.clear();
    }

    pub fn issue(&mut self) -> Mark {
        self.last.number += 1;
        self.last
    }

    /// Notes a mark that has come with its write, from a primary or a file.
    pub fn hold(&mut self, mark: Mark) {
        self.held.retain(|held| held.origin != mark.origin);
        self.held.truncate(MOST_ORIGINS - 1);
        self.held.push_front(mark);
    }

    pub fn wants_sample(&self) -> bool {
        self.samples.back().map(|sample| sample.number).max(self.safe) != Some(self.last.number)
    }

    /// Every write so far lies before `offset` in the replication stream.
    pub fn sample(&mut self, offset: u64, time: Millis) {
        self.samples.truncate(MOST_SAMPLES - 1);
        self.samples.push_back(Sample { number: self.last.number, offset, time });
    }

    /// Notes that whatever lay before `offset` by `time` cannot be lost any more.
    pub fn settle(&mut self, offset: u64, time: Millis) {
        let settled = self.samples.partition_point(|it| it.offset <= offset && it.time <= time);
        self.safe = self.samples.drain(..settled).next_back().map(|it| it.number).or(self.safe);
    }

    pub fn safety(&self, mark: Mark) -> Safety {
        let covers = |last: &Mark| last.origin == mark.origin && last.number >= mark.number;
        let number = match covers(&self.last) {
            true => mark.number,
            false if self.held.iter().any(covers) => 0,
            false => return Safety::Lost,
        };
        if self.safe >= Some(number) { Safety::Safe } else { Safety::Pending }
    }
}
