//! Hand-over: a fill goes to the waiters whose views of the database began before its own, even if
//! their key does not keep it, as it is as new as a row of their own.
//! Without this, a key that is invalidated faster than it loads would starve its line.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::load::Load;
use crate::stamp::Stamp;

/// The most loads that one line follows. It keeps the oldest, which should be the first to end.
const MOST_LOADS: usize = 1024;

/// A fill's value, or `None` if it found no row.
pub type HandOver = Option<Rc<[u8]>>;

#[derive(Default)]
pub(super) struct HandOvers {
    /// The loads that began while the line stood, oldest first.
    loads: VecDeque<Rc<Load>>,
    /// The fill that serves the most waiters, and when its view began.
    fill: Option<(Stamp, HandOver)>,
}

impl HandOvers {
    /// `oldest` is when the line's oldest waiter came. The record is made only if there is room.
    pub fn follow(&mut self, oldest: Stamp, load: impl FnOnce() -> Rc<Load>) {
        self.loads.drain(..self.loads.partition_point(|load| load.began < oldest));
        if self.loads.len() < MOST_LOADS {
            self.loads.push_back(load());
        }
    }

    /// The loads whose fill would serve a waiter that came at this moment, newest first.
    pub fn loads_for(&self, came: Stamp) -> impl Iterator<Item = &Rc<Load>> {
        self.loads.iter().rev().take_while(move |load| load.began > came)
    }

    pub fn forget(&mut self, load: &Rc<Load>) {
        if let Some(index) = self.loads.iter().position(|other| Rc::ptr_eq(other, load)) {
            self.loads.remove(index);
        }
    }

    pub fn offer(&mut self, view: Stamp, value: Option<&[u8]>) {
        if self.fill.as_ref().is_none_or(|fill| fill.0 <= view) {
            self.fill = Some((view, value.map(Rc::from)));
        }
    }

    pub fn value_for(&self, needs: Stamp) -> Option<&HandOver> {
        self.fill.as_ref().filter(|(view, _)| needs < *view).map(|(_, value)| value)
    }

    pub fn drop_fill_unless_after(&mut self, needs: Stamp) {
        self.fill.take_if(|(view, _)| *view <= needs);
    }
}
