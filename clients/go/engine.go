package cacheguard

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// engine is the part of a cache that does not depend on its type. An idle one has no goroutine.
type engine struct {
	server

	closed   atomic.Bool
	lifetime context.Context // Ends on close.
	end      context.CancelFunc
	tasks    sync.WaitGroup

	refreshing atomic.Int64
	outages    outages

	mu          sync.Mutex // Also guards every flight, and what changes in a caller.
	flights     map[question]*flight
	directSlots map[directLimit]chan struct{}
}

func newEngine(client redis.UniversalClient) *engine {
	e := &engine{server: newServer(client), flights: map[question]*flight{}, directSlots: map[directLimit]chan struct{}{}}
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
	e.mu.Lock()
	e.closed.Store(true)
	e.mu.Unlock()
	e.end()
	e.tasks.Wait()
}
