package cacheguard

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// The answer that starts a refresh tells its value's time, and not its lock's. So a refresh's lock
// is renewed soon, for a time of our choosing.
const (
	firstRefreshRenewal = 50 * time.Millisecond
	refreshLockTime     = 3 * time.Second
)

// A lock is a key, and the answer that made this process its loader. In a direct load it has no token.
type lock struct {
	key string
	answer
}

// An ending is the command that gives a lock's token back.
type ending func(lock) []any

func unlock(how ...any) ending {
	return func(l lock) []any { return append([]any{"cache.unlock", l.key, l.token}, how...) }
}

// A hold is the locks of one load. It renews them, and gives each token back exactly once.
type hold struct {
	engine *engine
	policy *policy
	ctx    context.Context // Has the caller's values, and ends on release.
	cancel context.CancelFunc
	after  func()

	mu       sync.Mutex // Keeps a renewal from overtaking the release.
	locks    []lock
	released bool

	followers []*caller     // They share the load. The engine's lock guards them.
	dismissed chan struct{} // Closed once they no longer do.
	dismissal sync.Once
}

func (e *engine) newHold(ctx context.Context, p *policy) *hold {
	h := &hold{engine: e, policy: p, dismissed: make(chan struct{})}
	h.ctx, h.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return h
}

// add takes more locks into the load. If the cache has been closed meanwhile, it unlocks them.
func (h *hold) add(locks []lock) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.locks = append(h.locks, locks...); h.released {
		h.giveBack(locks, unlock())
	}
}

// keep starts the renewals. It must be called from one of the engine's tasks.
func (h *hold) keep() {
	first := firstRefreshRenewal
	if l := h.locks[0]; l.status == statusMiss && l.time > 0 {
		first = l.time / 3
	}
	h.engine.tasks.Add(1)
	go func() {
		defer h.engine.tasks.Done()
		renewal, limit := time.NewTimer(first), time.NewTimer(h.policy.maxLoad)
		defer renewal.Stop()
		defer limit.Stop()
		for renewals := renewal.C; ; {
			select {
			case <-renewals:
				renewal.Reset(h.renew())
			case <-limit.C:
				renewals = nil
				h.dismiss(outcome{again: true})
			case <-h.engine.lifetime.Done():
				h.abandon()
				return
			case <-h.ctx.Done():
				return
			}
		}
	}()
}

// renew returns the time until the next renewal. It goes on after the server has replied that a
// lock is void, because a gate counts the load as alive only while it is renewed.
func (h *hold) renew() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := maxShort
	var cmds []redis.Cmder
	for _, l := range h.locks {
		if l.token == "" || h.released {
			continue
		}
		lockTime := refreshLockTime
		if l.status == statusMiss && l.time > 0 {
			lockTime = l.time
		}
		next = min(next, lockTime/3)
		cmds = append(cmds, redis.NewCmd(h.ctx, "cache.renew", l.key, l.token, millis(lockTime)))
	}
	h.engine.send(h.ctx, cmds...)
	h.report("could not renew a lock", cmds)
	return next
}

// release gives the tokens back, and then gives the followers their outcome. Only its first call
// has any effect.
func (h *hold) release(end ending, o outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released {
		return
	}
	h.released = true
	defer func() {
		if h.dismiss(o); h.after != nil {
			h.after()
		}
		h.cancel()
	}()
	h.giveBack(h.locks, end)
}

// abandon leaves the load to another caller.
func (h *hold) abandon() { h.release(unlock(), outcome{again: true}) }

// giveBack only logs errors: the loader's outcome matters more to the caller than a fault in Redis.
func (h *hold) giveBack(locks []lock, end ending) {
	var cmds, unlocks []redis.Cmder
	var sent []lock
	for _, l := range locks {
		if l.token != "" {
			cmds, sent = append(cmds, redis.NewCmd(h.ctx, end(l)...)), append(sent, l)
		}
	}
	ctx := context.WithoutCancel(h.ctx)
	h.engine.send(ctx, cmds...)
	h.report("could not give a token back", cmds)

	// After an error, such as OOM, the lock and its place in a gate are still held.
	down := false
	for i, cmd := range cmds {
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) && cmd.Name() != "cache.unlock" {
			unlocks = append(unlocks, redis.NewCmd(ctx, unlock()(sent[i])...))
			down = down || unreachable(err)
		}
	}
	if down { // The caller has paid one timeout already.
		h.engine.spawn(func() { h.engine.send(ctx, unlocks...) })
	} else {
		h.engine.send(ctx, unlocks...)
	}
}

// report warns of the first command that failed.
func (h *hold) report(message string, cmds []redis.Cmder) {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
			key, _ := cmd.Args()[1].(string)
			h.policy.warn(h.ctx, message, key, err)
			return
		}
	}
}

func (h *hold) dismiss(o outcome) {
	h.dismissal.Do(func() {
		h.engine.mu.Lock()
		defer h.engine.mu.Unlock()
		for _, c := range h.followers {
			c.settle(o)
		}
		close(h.dismissed)
	})
}
