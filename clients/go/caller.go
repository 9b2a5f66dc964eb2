package cacheguard

import (
	"context"
	"sync/atomic"
	"time"
)

// reviewEvery is how often a caller that is in a transaction, or past its max-wait, asks itself
// whether to go on waiting.
const reviewEvery = 100 * time.Millisecond

// plainLoads counts the process's loads outside transactions. Each may be waiting for a database
// connection that a waiting caller's transaction holds.
var plainLoads atomic.Int64

// A caller is one call that has found no hit. It is never changed.
type caller struct {
	ctx      context.Context
	policy   *policy
	scope    *scope
	began    time.Time
	view     time.Time // When its transaction began, or else its call.
	deadline time.Time // Of its wait.
}

func newCaller(ctx context.Context, p *policy, s *scope) *caller {
	now := time.Now()
	return &caller{ctx, p, s, now, s.viewAt(now), now.Add(p.maxWait)}
}

// Only callers of one kind share a direct load. Any other might be waiting for a key or a connection
// that its loader holds.
type kind struct {
	inTransaction bool
	depth         int32 // How many loaders it is inside.
}

func (c *caller) kind() kind { return kind{c.scope != nil, runningIn(c.ctx).depth()} }

func (c *caller) overdue() bool { return !time.Now().Before(c.deadline) }

func (c *caller) mustShed() bool { return c.policy.shedAtMaxWait && c.overdue() }

// mayStarveLoader reports whether it holds a database connection that a loader may be waiting for.
func (c *caller) mayStarveLoader() bool {
	return c.scope != nil && plainLoads.Load() > 0 && time.Since(c.began) >= reviewEvery
}

// mustStop reports whether the caller's wait for a load has to end. It needs the engine's lock.
func (e *engine) mustStop(c *caller, q question) bool {
	running := e.running(q)
	switch {
	case c.mustShed():
		return true
	case q.direct:
		return false
	case c.mayStarveLoader() && (running == nil || running.scope == nil):
		return true
	}
	// Two loaders that each fetch the other's key would wait for each other.
	return c.overdue() && (running == nil || runningIn(c.ctx) != nil)
}

// follow waits for the outcome of another caller's load.
func (e *engine) follow(c *caller, l *lock) answer {
	outcome := &l.outcome
	err := e.await(c, l.done, func() bool {
		if e.running(*l.question) != nil && e.mustStop(c, *l.question) {
			outcome = &answer{status: statusBusy, time: l.time}
		}
		return outcome != &l.outcome
	})
	if err != nil {
		return answer{err: err}
	}
	return *outcome
}

// await waits until it receives from ready, or stop holds, which it calls with the engine's lock.
func (e *engine) await(c *caller, ready <-chan struct{}, stop func() bool) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ready:
			return nil
		case <-c.ctx.Done():
			return c.ctx.Err()
		case <-e.lifetime.Done():
			return ErrClosed
		case <-timer.C:
		}
		e.mu.Lock()
		stopped := stop()
		if e.mu.Unlock(); stopped {
			return nil
		}
		if left := time.Until(c.deadline); left > 0 && (c.scope == nil || left < reviewEvery) {
			timer.Reset(left)
		} else {
			timer.Reset(reviewEvery)
		}
	}
}
