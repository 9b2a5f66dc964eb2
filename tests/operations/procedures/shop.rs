//! A shop with products and one counter of likes, in an old version and a new one.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};

use crate::support::{Client, Reply};

/// What the new version does with a like.
#[derive(Clone, Copy, Default)]
pub enum Likes {
    #[default]
    Direct,
    Paused,
    WriteBehind,
}

/// The database, and what the shop's customers have seen.
#[derive(Default)]
pub struct Shop {
    /// Products have the ids from 1 to this.
    products: Mutex<i64>,
    /// The counter and its sequence.
    stored_likes: Mutex<(i64, i64)>,
    accepted_likes: AtomicI64,
    pub wrongly_absent: AtomicI64,
    likes: RwLock<Likes>,
}

impl Shop {
    /// Returns once no request is under way with the old setting.
    pub fn switch_likes(&self, to: Likes) {
        *self.likes.write().unwrap() = to;
    }

    /// Exact only while there is no traffic and no backlog.
    pub fn lost_likes(&self) -> i64 {
        self.accepted_likes.load(SeqCst) - self.stored_likes.lock().unwrap().0
    }

    fn like_directly(&self, c: &mut Client) {
        self.stored_likes.lock().unwrap().0 += 1;
        self.accepted_likes.fetch_add(1, SeqCst);
        c.call("DEL likes").int();
    }

    pub fn old_request(&self, c: &mut Client, round: u64) {
        let id = {
            let mut products = self.products.lock().unwrap();
            *products += i64::from(round.is_multiple_of(10));
            *products
        };
        let cached = c.call(&format!("GET product:{}", id - round as i64 % 3));
        assert!(cached == Reply::Nil || cached.matches("row"), "{cached}");
        if round.is_multiple_of(50) {
            c.expect(&format!("SETEX product:{id} 600 row"), "OK");
        }
        self.like_directly(c);
    }

    pub fn new_request(&self, c: &mut Client, round: u64) {
        if round.is_multiple_of(10) {
            // Added both before and after the commit.
            let mut products = self.products.lock().unwrap();
            let add = format!("CACHE.BFADD products {}", *products + 1);
            c.all([&add]);
            *products += 1;
            drop(products);
            c.all([&add]);
        }
        let id = *self.products.lock().unwrap();
        let answer = c.call(&format!("CACHE.BLOOMGET product:{id} products {id} WAIT 1s LOGICAL"));
        self.wrongly_absent.fetch_add(answer[0].matches("absent").into(), SeqCst);
        if answer[2] != Reply::Nil {
            c.all([&format!("CACHE.LOGICALSET product:{id} row 600 TOKEN {}", answer[2])]);
        }
        match *self.likes.read().unwrap() {
            Likes::Direct => self.like_directly(c),
            Likes::Paused => {}
            Likes::WriteBehind => self.like_behind(c, || self.stored_likes.lock().unwrap().0),
        }
    }

    pub fn like_behind(&self, c: &mut Client, seed: impl Fn() -> i64) {
        while c.call("CACHE.WBINCRBY queue likes 1") == Reply::Nil {
            let answer = c.call("CACHE.GETLOCK likes WAIT 1s");
            if answer[2] != Reply::Nil {
                c.all([&format!("CACHE.SETJITTER likes {} 600 TOKEN {}", seed(), answer[2])]);
            }
        }
        self.accepted_likes.fetch_add(1, SeqCst);
    }

    /// One turn of a worker.
    pub fn flush(&self, c: &mut Client) {
        for write in c.call("CACHE.WBCLAIM queue 9 1m WAIT 1ms").items() {
            let (value, sequence) = (write[1].text().parse().unwrap(), write[2].int());
            let mut stored = self.stored_likes.lock().unwrap();
            if sequence > stored.1 {
                *stored = (value, sequence);
            }
            drop(stored);
            c.all([&format!("CACHE.WBACK queue 10m likes {sequence}")]);
        }
    }

    pub fn build_filter(&self, c: &mut Client) {
        let token = c.call("CACHE.BFREBUILD products BEGIN 0.000001 100000");
        let last = *self.products.lock().unwrap();
        c.pipeline((0..=last).map(|id| format!("CACHE.BFADD products {id}")));
        c.expect(&format!("CACHE.BFREBUILD products COMMIT {token}"), "OK");
    }
}
