//! The gates' clock, which stands still while the server answers no loader. A load that is silent
//! during a write pause or a long script has not failed: its fill could not get through.

use crate::time::Millis;

/// While loads are in flight, the clock has to be read this often.
pub const HEARTBEAT: Millis = 25;
/// Of a longer time between two readings, the rest was a stall.
const LONGEST_STEP: Millis = 2 * HEARTBEAT;

#[derive(Default)]
pub struct Clock {
    read_at: Millis,
    stood_still: Millis,
}

impl Clock {
    /// How far it is behind real time.
    pub fn stood_still(&self) -> Millis {
        self.stood_still
    }

    /// `real` never goes back. Without loads in flight there is no heartbeat, and all time counts.
    pub fn read(&mut self, real: Millis, has_loads: bool, paused: bool) -> Millis {
        if has_loads {
            self.stood_still +=
                (real - self.read_at - if paused { 0 } else { LONGEST_STEP }).max(0);
        }
        self.read_at = real;
        real - self.stood_still
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_and_pauses_do_not_count_but_idle_time_does() {
        let mut clock = Clock::default();
        let timeline = [
            (1000, false, false, 1000),
            (1025, true, false, 1025),
            (6025, true, false, 1075),
            (6050, true, true, 1075),
            (6075, true, false, 1100),
            (9075, false, false, 4100),
        ];
        for (real, has_loads, paused, expected) in timeline {
            assert_eq!(clock.read(real, has_loads, paused), expected, "at {real}");
        }
    }
}
