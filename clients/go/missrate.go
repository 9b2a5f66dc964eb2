package cacheguard

import (
	"sync/atomic"
	"time"
)

const (
	allMisses = 1 << 16
	// slowRead is how long a locking read takes before the server counts as holding writes.
	slowRead = 100 * time.Millisecond
)

var processStart = time.Now()

// A missRate tells when CACHE.FRESH would mostly be a wasted round trip. It is a moving average over
// about 64 fetches, and an update that is lost to a race does no harm.
type missRate struct {
	average atomic.Int32
	asked   atomic.Int64 // When the first locking read since the last answer was sent, or zero.
}

func (m *missRate) hit() {
	if average := m.average.Load(); average >= 64 {
		m.average.Store(average - average/64)
	}
}

// count takes note of a locking read that did not wait.
func (m *missRate) count(s share) {
	if average := m.average.Load(); s.leads || s.status == statusAbsent {
		m.average.Store(average + (allMisses-average)/64)
	} else if s.status == statusHit && !s.unstored {
		m.hit()
	}
}

func (m *missRate) skipsFresh() bool {
	asked := time.Duration(m.asked.Load())
	return m.average.Load() > allMisses/10 && (asked == 0 || time.Since(processStart)-asked < slowRead)
}

// sending and answered bring CACHE.FRESH back if a locking read that does not wait fails or is held.
func (m *missRate) sending(wait time.Duration) time.Time {
	now := time.Now()
	if wait == 0 {
		m.asked.CompareAndSwap(0, int64(now.Sub(processStart)))
	}
	return now
}

func (m *missRate) answered(wait time.Duration, sent time.Time, a answer) {
	if m.asked.Store(0); a.err != nil || a.refused || wait == 0 && time.Since(sent) > slowRead {
		m.average.Store(0)
	}
}
