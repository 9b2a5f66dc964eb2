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

// A lock is a key, and the answer that made this process its loader. It may have no token.
type lock struct {
	key string
	answer
}

// An ending is the command that gives a lock's token back.
type ending func(lock) []any

func unlock(how ...any) ending {
	return func(l lock) []any { return append([]any{"cache.unlock", l.key, l.token}, how...) }
}

// fill returns the command that stores what a caller in the scope s has loaded.
func fill(p *policy, s *scope, data *string, l lock) []any {
	lag := s.lag(l.at, p.lag)
	if lag > maxShort {
		return unlock("pass")(l)
	}
	args := append(writeArgs(p, l.key, data), "token", l.token)
	if lag > 0 {
		args = append(args, "lag", millis(lag))
	}
	return args
}

// A hold is the locks of one load. It renews them, and gives each token back exactly once.
type hold struct {
	engine *engine
	policy *policy
	ctx    context.Context // Has the caller's values.
	scope  *scope
	began  time.Time
	view   time.Time // When the loader's view of the database began, at the earliest.
	flight *flight   // Where its followers are, if it can have any.
	after  func()    // Runs when it has been released.

	mu       sync.Mutex // Keeps a renewal from overtaking the release.
	locks    []lock     // Changing them takes the engine's lock too.
	released bool

	// The engine's lock guards these.
	due    time.Time // Of its next renewal, or zero during one.
	shared bool      // It has neither been released nor passed its max-load.
}

func (e *engine) newHold(ctx context.Context, p *policy, s *scope, locks ...lock) *hold {
	h := &hold{engine: e, policy: p, ctx: context.WithoutCancel(ctx), scope: s, locks: locks, began: time.Now()}
	if h.view = h.began; s != nil {
		h.view = s.began
	}
	return h
}

// keep starts the renewals. It needs the engine's lock, and an engine that is not closed.
func (h *hold) keep() {
	first := firstRefreshRenewal
	if l := h.locks[0]; l.status == statusMiss && l.time > 0 {
		first = l.time / 3
	}
	h.engine.holds[h], h.shared = struct{}{}, true
	h.count(h.locks, 1)
	h.renewAt(h.began.Add(min(first, h.policy.maxLoad)))
}

// renewAt needs the engine's lock. All holds share one timer, since most end long before they are
// due, and setting a timer for each would slow every miss.
func (h *hold) renewAt(due time.Time) {
	e := h.engine
	if h.due = due; !e.nextRenewal.IsZero() && !due.Before(e.nextRenewal) {
		return
	}
	if e.nextRenewal = due; e.renewals == nil {
		e.renewals = time.AfterFunc(time.Until(due), e.renewDue)
	} else {
		e.renewals.Reset(time.Until(due))
	}
}

func (e *engine) renewDue() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.nextRenewal = time.Time{}
	for h := range e.holds {
		if time.Now().Before(h.due) {
			h.renewAt(h.due)
		} else if !h.due.IsZero() {
			h.due = time.Time{}
			go h.renew()
		}
	}
}

// adopt is keep for a hold that no flight has made. If the cache is closed, it releases the hold.
func (h *hold) adopt() *hold {
	h.engine.mu.Lock()
	closed := h.engine.closed.Load()
	if !closed {
		h.keep()
	}
	if h.engine.mu.Unlock(); closed {
		h.abandon()
	}
	return h
}

func (h *hold) count(locks []lock, change int) {
	for _, l := range locks {
		if loading := h.engine.loading; l.token != "" && h.shared {
			if loading[l.key] += change; loading[l.key] == 0 {
				delete(loading, l.key)
			}
		}
	}
}

// add takes more locks into the load. If the cache has been closed meanwhile, it unlocks them.
func (h *hold) add(locks []lock) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.engine.mu.Lock()
	h.locks = append(h.locks, locks...)
	h.count(locks, 1)
	if h.engine.mu.Unlock(); h.released {
		h.engine.giveBack(h.ctx, h.policy, locks, unlock())
	}
}

// renew goes on after the server has replied that a lock is void, because a gate counts the load as
// alive only while it is renewed.
func (h *hold) renew() {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := h.policy.maxLoad - time.Since(h.began)
	if h.released {
		return
	} else if next <= 0 {
		h.engine.mu.Lock()
		defer h.engine.mu.Unlock()
		h.dismiss(outcome{again: true})
		return
	}
	var cmds []redis.Cmder
	for _, l := range h.locks {
		lockTime := refreshLockTime
		if l.status == statusMiss && l.time > 0 {
			lockTime = l.time
		}
		if next = min(next, lockTime/3); l.token != "" {
			cmds = append(cmds, redis.NewCmd(h.ctx, "cache.renew", l.key, l.token, millis(lockTime)))
		}
	}
	h.engine.send(h.ctx, cmds...)
	h.policy.report(h.ctx, "could not renew a lock", cmds)
	h.engine.mu.Lock()
	defer h.engine.mu.Unlock()
	h.renewAt(time.Now().Add(next))
}

// release gives the tokens back, and then gives the followers their outcome. It reports whether
// every key was stored as fresh. Only its first call has any effect.
func (h *hold) release(end ending, o outcome) (stored bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released {
		return false
	}
	h.released = true
	e := h.engine
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		o.unstored = !stored
		h.dismiss(o)
		if delete(e.holds, h); h.flight != nil {
			e.loadEnded(h.flight)
		}
		if h.after != nil {
			h.after()
		}
	}()
	return e.giveBack(h.ctx, h.policy, h.locks, end)
}

// abandon leaves the load to another caller.
func (h *hold) abandon() { h.release(unlock(), outcome{again: true}) }

// dismiss needs the engine's lock.
func (h *hold) dismiss(o outcome) {
	if !h.shared {
		return
	}
	h.count(h.locks, -1)
	h.shared = false
	if h.flight != nil {
		h.flight.dismiss(h, o)
	}
}

// giveBack reports whether every key was stored as fresh. It only logs errors: the loader's outcome
// matters more to the caller than a fault in Redis.
func (e *engine) giveBack(ctx context.Context, p *policy, locks []lock, end ending) (stored bool) {
	var cmds, unlocks []redis.Cmder
	for _, l := range locks {
		if l.token != "" {
			cmds = append(cmds, redis.NewIntCmd(ctx, end(l)...))
		}
	}
	e.send(ctx, cmds...)
	p.report(ctx, "could not give a token back", cmds)

	stored, down := len(cmds) == len(locks), false
	for _, l := range locks {
		if l.token == "" {
			continue
		}
		ttl, err := cmds[0].(*redis.IntCmd).Result()
		filled := cmds[0].Args()[0] != "cache.unlock"
		stored, cmds = stored && filled && err == nil && ttl != 0, cmds[1:]
		// After an error, such as OOM, the lock and its place in a gate are still held.
		if filled && err != nil && !errors.Is(err, redis.Nil) {
			unlocks, down = append(unlocks, redis.NewCmd(ctx, unlock()(l)...)), down || unreachable(err)
		}
	}
	if later := unlocks; down { // The caller has paid one timeout already.
		e.spawn(func() { e.send(ctx, later...) })
	} else {
		e.send(ctx, unlocks...)
	}
	return stored
}
