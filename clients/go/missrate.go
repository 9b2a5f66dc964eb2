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
	average  atomic.Int32
	reads    atomic.Int32 // Locking reads that are out, and do not wait.
	progress atomic.Int64 // When the first of them was sent, or one was last answered.
}

func (m *missRate) hit() {
	if average := m.average.Load(); average >= 64 {
		m.average.Store(average - average/64)
	}
}

func (m *missRate) miss() {
	average := m.average.Load()
	m.average.Store(average + (allMisses-average)/64)
}

func (m *missRate) skipsFresh() bool {
	return m.average.Load() > allMisses/10 &&
		(m.reads.Load() == 0 || time.Since(processStart)-time.Duration(m.progress.Load()) < slowRead)
}

func (m *missRate) readSent(at time.Time) {
	if m.reads.Add(1) == 1 {
		m.progress.Store(int64(at.Sub(processStart)))
	}
}

func (m *missRate) readEnded(sent time.Time, a answer) {
	m.progress.Store(int64(a.at.Sub(processStart)))
	if m.reads.Add(-1); a.err != nil || a.refused || a.at.Sub(sent) > slowRead {
		m.average.Store(0)
	}
}
