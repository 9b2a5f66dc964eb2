package cacheguard

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	maxParked = 8
	// maxPark bounds one WAIT, and so Close: go-redis cannot interrupt a command.
	maxPark = time.Second
)

// parking rations the connections that may WAIT in the server. They come from the client's own
// pool, since go-redis cannot copy hooks to another client. If waiters took all of the pool, the
// fill that they wait for could not be sent.
type parking struct {
	pool  any // Identifies the pool, which other caches may use too.
	slots int
	park  time.Duration // The longest WAIT that ends well before the client's read timeout.
}

func newParking(pool any, size, active int, timeout time.Duration) parking {
	if size <= 0 { // The options are hidden, or left to go-redis, whose default is at least this.
		size = 8
	}
	if active > 0 {
		size = min(size, active)
	}
	p := parking{pool, min(size/2, maxParked), maxPark}
	if timeout > 0 {
		p.park = min(timeout/2, maxPark)
	}
	return p
}

// lots has an entry for each pool only while somebody has or wants one of its slots.
var (
	lots     = map[any]*lot{}
	lotsLock sync.Mutex
)

type lot struct {
	taken int
	line  []*ticket // Those who wait for a slot, by deadline.
}

type ticket struct {
	deadline time.Time
	served   chan struct{}
}

// take waits for a slot, and returns the function that frees it. It returns nil if patience runs
// out, ctx ends or stop is signalled first. The earliest deadline is served first: only a parked
// read is passed a lock or handed a value, so no key may be passed over.
func (p parking) take(ctx context.Context, stop <-chan struct{}, patience time.Duration, deadline time.Time) (free func()) {
	lotsLock.Lock()
	l := lots[p.pool]
	if l == nil {
		l = &lot{}
		lots[p.pool] = l
	}
	if l.taken < p.slots {
		l.taken++
		lotsLock.Unlock()
		return p.free
	}
	t := &ticket{deadline, make(chan struct{})}
	place, _ := slices.BinarySearchFunc(l.line, t, func(a, b *ticket) int { return a.deadline.Compare(b.deadline) })
	l.line = slices.Insert(l.line, place, t)
	lotsLock.Unlock()

	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-t.served:
		return p.free
	case <-timer.C:
	case <-ctx.Done():
	case <-stop:
	}
	lotsLock.Lock()
	defer lotsLock.Unlock()
	if place = slices.Index(l.line, t); place < 0 { // It was served at the last moment.
		return p.free
	}
	l.line = slices.Delete(l.line, place, place+1)
	p.forgetIfUnused(l)
	return nil
}

func (p parking) free() {
	lotsLock.Lock()
	defer lotsLock.Unlock()
	l := lots[p.pool]
	if len(l.line) > 0 {
		close(l.line[0].served)
		l.line = l.line[1:]
		return
	}
	l.taken--
	p.forgetIfUnused(l)
}

func (p parking) forgetIfUnused(l *lot) {
	if l.taken == 0 && len(l.line) == 0 {
		delete(lots, p.pool)
	}
}
