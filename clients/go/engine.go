package cacheguard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// engine is the part of a cache that does not depend on its type. Its keys and tags have their
// prefix. An idle one has no goroutine.
type engine struct {
	*server
	policy   *policy // The cache's own, with no call's options.
	siblings *siblings
	outbox   *outbox
	local    *localCache // Nil if there is none.

	closed   atomic.Bool
	lifetime context.Context // Ends on close.
	end      context.CancelFunc
	tasks    sync.WaitGroup

	refreshing  atomic.Int64
	misses      missRate
	outages     sync.Map // From a node's address to whether it is known to be down.
	directSlots sync.Map // From a directLimit to its free slots.
	guardChecks sync.Map // The filters that have been checked lately.

	mu       sync.Mutex // Also guards what changes in a line or a lock.
	lines    map[question]*line
	locks    map[string][]*lock // Of the loads that are running, within their max-load.
	renewing bool
}

func newEngine(s *server, p *policy) *engine {
	e := &engine{server: s, policy: p, siblings: joinSiblings(s), lines: map[question]*line{}, locks: map[string][]*lock{}}
	e.outbox = newOutbox(s, p, e.siblings)
	e.lifetime, e.end = context.WithCancel(context.Background())
	if p.localSize > 0 {
		e.local = newLocalCache(e)
	}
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
	first := !e.closed.Swap(true)
	e.mu.Unlock()
	e.end()
	e.tasks.Wait() // No lock is won after this.
	locks := e.allLocks()
	e.abandon(locks...)
	for _, l := range locks { // Its loader may be giving the token back.
		<-l.done
	}
	if e.outbox.close(drained); first {
		e.siblings.leave(e.local)
	}
}
