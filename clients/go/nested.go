package cacheguard

import (
	"context"
	"sync"
	"sync/atomic"
)

// A running is a loader's call. The loader's context carries it to the fetches that it makes.
type running struct {
	outer   *running
	cache   any // Equal for caches that have the same keys.
	loads   []*Load
	depth   int         // How many loads with no token it is, or runs inside.
	tainted atomic.Bool // It has used a result that is not stored as fresh.
	ended   atomic.Bool

	indexing sync.Once
	keys     map[string]bool
}

type runningKey struct{}

func runningIn(ctx context.Context) *running {
	r, _ := ctx.Value(runningKey{}).(*running)
	return r
}

// checkKey refuses a key that this loader, or one around it, is loading. That fetch would wait for
// itself, or get the stale value.
func (r *running) checkKey(cache any, key string) error {
	for ; r != nil; r = r.outer {
		if r.cache == cache && !r.ended.Load() && r.has(key) {
			return invalid("a loader fetched its own key, %q", key)
		}
	}
	return nil
}

func (r *running) has(key string) bool {
	r.indexing.Do(func() {
		r.keys = make(map[string]bool, len(r.loads))
		for _, l := range r.loads {
			r.keys[l.key] = true
		}
	})
	return r.keys[key]
}

// taint keeps the result of the loader around ctx out of the cache.
func taint(ctx context.Context) {
	if r := runningIn(ctx); r != nil {
		r.tainted.Store(true)
	}
}

func directDepth(ctx context.Context) int {
	if r := runningIn(ctx); r != nil {
		return r.depth
	}
	return 0
}

// detach returns a context for work in the background. It has the values of ctx, but is part of no
// load or transaction, and ends with lifetime.
func detach(ctx, lifetime context.Context) (context.Context, context.CancelFunc) {
	ctx = context.WithValue(context.WithoutCancel(ctx), runningKey{}, nil)
	ctx, cancel := context.WithCancel(context.WithValue(ctx, scopeKey{}, nil))
	stop := context.AfterFunc(lifetime, cancel)
	return ctx, func() { stop(); cancel() }
}
