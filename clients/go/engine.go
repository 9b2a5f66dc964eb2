package cacheguard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// engine is the part of a cache that does not depend on its type. An idle one has no goroutine.
type engine struct {
	server
	policy   *policy // The cache's own, with no call's options.
	identity any     // Equal for the caches of one client.
	outbox   outbox

	closed   atomic.Bool
	lifetime context.Context // Ends on close.
	end      context.CancelFunc
	tasks    sync.WaitGroup

	refreshing atomic.Int64
	outages    outages
	misses     missRate

	mu          sync.Mutex // Also guards every flight, and what changes in a caller.
	flights     map[question]*flight
	holds       map[*hold]struct{}
	renewals    *time.Timer
	nextRenewal time.Time      // Zero while that timer is not set.
	loading     map[string]int // How many loads with a token each key has, within their max-load.
	directSlots map[directLimit]chan struct{}
	guardChecks map[string]time.Time // By filter.
}

func newEngine(client redis.UniversalClient, p *policy) *engine {
	e := &engine{
		server: newServer(client), policy: p,
		flights: map[question]*flight{}, holds: map[*hold]struct{}{}, loading: map[string]int{},
		directSlots: map[directLimit]chan struct{}{}, guardChecks: map[string]time.Time{},
	}
	if e.identity = e.parking.pool; e.identity == nil {
		e.identity = e
	}
	e.outbox = outbox{server: &e.server, policy: p, sent: map[target]sentWrite{}, unsent: map[target]unsentWrite{}}
	e.lifetime, e.end = context.WithCancel(context.Background())
	return e
}

// enter makes close wait for a call of e.tasks.Done, unless it has begun.
func (e *engine) enter() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed.Load() {
		return false
	}
	e.tasks.Add(1)
	return true
}

// spawn runs task on a goroutine that close waits for, unless it has begun.
func (e *engine) spawn(task func()) bool {
	if !e.enter() {
		return false
	}
	go func() {
		defer e.tasks.Done()
		task()
	}()
	return true
}

func (e *engine) close() {
	drained := time.Now().Add(drainTime)
	e.mu.Lock()
	if e.closed.Store(true); e.renewals != nil {
		e.renewals.Stop()
	}
	for h := range e.holds {
		e.tasks.Add(1)
		go func(h *hold) {
			defer e.tasks.Done()
			h.abandon()
		}(h)
	}
	e.mu.Unlock()
	e.end()
	e.tasks.Wait()
	e.outbox.close(drained)
}
