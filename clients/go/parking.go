package cacheguard

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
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

func parkingOf(client redis.UniversalClient) parking {
	var pool any
	var size, active int
	var timeout time.Duration
	switch client := client.(type) {
	case interface{ Options() *redis.Options }:
		o := client.Options()
		pool, size, active, timeout = o, o.PoolSize, o.MaxActiveConns, o.ReadTimeout
	case interface{ Options() *redis.ClusterOptions }:
		o := client.Options()
		pool, size, active, timeout = o, o.PoolSize, o.MaxActiveConns, o.ReadTimeout
	case interface{ Options() *redis.RingOptions }:
		o := client.Options()
		pool, size, active, timeout = o, o.PoolSize, o.MaxActiveConns, o.ReadTimeout
	}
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
	taken chan struct{}
	users int
}

// take waits for a slot, and returns the function that frees it. It returns nil if patience runs
// out, ctx ends or stop is signalled first.
func (p parking) take(ctx context.Context, stop <-chan struct{}, patience time.Duration) (free func()) {
	lotsLock.Lock()
	l := lots[p.pool]
	if l == nil {
		l = &lot{taken: make(chan struct{}, p.slots)}
		lots[p.pool] = l
	}
	l.users++
	lotsLock.Unlock()
	leave := func() {
		lotsLock.Lock()
		defer lotsLock.Unlock()
		if l.users--; l.users == 0 {
			delete(lots, p.pool)
		}
	}

	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case l.taken <- struct{}{}:
		return func() { <-l.taken; leave() }
	case <-timer.C:
	case <-ctx.Done():
	case <-stop:
	}
	leave()
	return nil
}
