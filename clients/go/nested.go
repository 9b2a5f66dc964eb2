package cacheguard

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
)

// A running is a loader's call. The loader's context carries it to the fetches that it makes.
type running struct {
	outer   *running
	engine  *engine
	keys    map[string]bool
	tainted atomic.Bool // It has used a result that is not stored as fresh.
	ended   atomic.Bool
}

type runningKey struct{}

func runningIn(ctx context.Context) *running {
	r, _ := ctx.Value(runningKey{}).(*running)
	return r
}

// checkKeys refuses a key that this loader, or one around it, is loading from the same client. That
// fetch would wait for itself, or get the stale value.
func (r *running) checkKeys(e *engine, keys ...string) error {
	for ; r != nil; r = r.outer {
		if r.ended.Load() || r.engine != e && (e.pool == nil || e.pool != r.engine.pool) {
			continue
		}
		for _, key := range keys {
			if r.keys[key] {
				return invalid("a loader fetched its own key, %q", key)
			}
		}
	}
	return nil
}

// depth returns how many loaders a caller is inside.
func (r *running) depth() int32 {
	if r == nil {
		return 0
	}
	return 1 + r.outer.depth()
}

// inBackground starts a task, unless the cache is closed, and logs its error or panic. Its context
// has the values of ctx, but is part of no load or transaction, and ends on close.
func (e *engine) inBackground(ctx context.Context, p *policy, failure, key string, task func(context.Context) error) bool {
	return e.spawn(func() {
		ctx := context.WithValue(context.WithoutCancel(ctx), runningKey{}, nil)
		ctx, cancel := context.WithCancel(context.WithValue(ctx, scopeKey{}, nil))
		defer cancel()
		defer context.AfterFunc(e.lifetime, cancel)()
		defer func() {
			if cause := recover(); cause != nil {
				p.warn(ctx, failure, key, fmt.Errorf("%w: %v\n%s", ErrPanicked, cause, debug.Stack()))
			}
		}()
		if err := task(ctx); err != nil && !e.closed.Load() {
			p.warn(ctx, failure, key, err)
		}
	})
}
